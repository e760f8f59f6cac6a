# Only an invalid backend's share is refused. Endpoints come from all of a Service's slices, by the port's name.
kind: Gateway
metadata: {namespace: a, name: web}
spec: {gatewayClassName: berth, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
kind: HTTPRoute
metadata: {namespace: a, name: app}
spec:
  parentRefs: [{name: web}]
  rules:
    - backendRefs:
        - {name: app, port: 80, weight: 5}
        - {name: app, port: 81, weight: 0}
        - {name: granted, namespace: b, port: 80}
        - {name: private, namespace: b, port: 80}
        - {name: missing, port: 80}
        - {name: outside, port: 443}
---
kind: ReferenceGrant
metadata: {namespace: b, name: grant}
spec:
  from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: a}]
  to: [{group: "", kind: Service, name: granted}]
---
kind: Service
metadata: {namespace: a, name: outside}
spec: {type: ExternalName, externalName: example.org}
---
kind: Service
metadata: {namespace: a, name: app}
spec: {ports: [{name: http, port: 80}, {name: other, port: 81}]}
---
kind: Service
metadata: {namespace: b, name: granted}
spec: {ports: [{port: 80, appProtocol: kubernetes.io/h2c}]}
---
kind: Service
metadata: {namespace: b, name: private}
spec: {ports: [{name: http, port: 80}]}
---
kind: EndpointSlice
metadata: {namespace: a, name: app-1, labels: {kubernetes.io/service-name: app}}
ports: [{name: other, port: 9}, {name: http, port: 8080}]
endpoints:
  - {addresses: [192.0.2.2]}
  - {addresses: [192.0.2.3], conditions: {ready: false}}
  - {addresses: [192.0.2.4], conditions: {ready: false, serving: true, terminating: true}}
---
kind: EndpointSlice
metadata: {namespace: a, name: app-2, labels: {kubernetes.io/service-name: app}}
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [192.0.2.1]}, {addresses: [192.0.2.2]}]
---
kind: EndpointSlice
metadata: {namespace: a, name: app-ipv6, labels: {kubernetes.io/service-name: app}}
ports: [{name: http, port: 8080}]
endpoints: [{addresses: ["2001:db8::1"]}]
---
kind: EndpointSlice
metadata: {namespace: b, name: last-resort, labels: {kubernetes.io/service-name: granted}}
ports: [{port: 3000}]
endpoints: [{addresses: ["2001:db8::2"], conditions: {ready: false, serving: true, terminating: true}}]
