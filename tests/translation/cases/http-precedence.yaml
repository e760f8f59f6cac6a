# Matches are ordered by hostname, then by the spec's rules, then by age. A hostname falls through to broader ones.
kind: Gateway
metadata: {namespace: a, name: web}
spec:
  gatewayClassName: berth
  listeners:
    - {name: any, port: 80, protocol: HTTP}
    - {name: isolated, port: 80, protocol: HTTP, hostname: isolated.example.com}
---
kind: HTTPRoute
metadata: {namespace: a, name: catch-all}
spec:
  parentRefs: [{name: web, sectionName: any}]
  rules: [{matches: [{path: {type: Exact, value: /everywhere}}], backendRefs: [{name: app, port: 80}]}]
---
kind: HTTPRoute
metadata: {namespace: a, name: older}
spec:
  parentRefs: [{name: web, sectionName: any}]
  hostnames: [shop.example.com, isolated.example.com]
  rules:
    - {name: short, matches: [{path: {value: /a/}}], backendRefs: [{name: app, port: 80}]}
    - {name: query, matches: [{path: {value: /a}, queryParams: [{name: q, value: "1"}]}], backendRefs: [{name: app, port: 80}]}
    - {name: header, matches: [{path: {value: /a}, headers: [{name: X-A, value: "1"}, {name: x-a, value: ignored}]}], backendRefs: [{name: app, port: 80}]}
    - {name: method, matches: [{path: {value: /a}, method: GET}], backendRefs: [{name: app, port: 80}]}
---
kind: HTTPRoute
metadata: {namespace: a, name: newer}
spec:
  parentRefs: [{name: web, sectionName: any}]
  hostnames: [shop.example.com]
  rules:
    - {name: tie, matches: [{path: {value: /a}}], backendRefs: [{name: app, port: 80}]}
    - {name: long, matches: [{path: {value: /a/b}}], backendRefs: [{name: app, port: 80}]}
    - {name: regex, matches: [{path: {type: RegularExpression, value: '/\d+'}}], backendRefs: [{name: app, port: 80}]}
    - {name: exact, matches: [{path: {type: Exact, value: /}}], backendRefs: [{name: app, port: 80}]}
---
kind: Service
metadata: {namespace: a, name: app}
spec: {ports: [{name: http, port: 80}]}
