# Within one object no conflicting listener wins. Between objects the Gateway's does, and then the oldest set's.
kind: Gateway
metadata: {namespace: a, name: web}
spec:
  gatewayClassName: berth
  allowedListeners: {namespaces: {from: Selector, selector: {matchLabels: {team: shop}}}}
  listeners:
    - {name: own, port: 80, protocol: HTTP, hostname: own.org}
    - {name: http, port: 81, protocol: HTTP}
    - {name: tcp, port: 81, protocol: TCP}
---
kind: Namespace
metadata: {name: b, labels: {team: shop}}
---
kind: ListenerSet
metadata: {namespace: b, name: older}
spec:
  parentRef: {namespace: a, name: web}
  listeners:
    - {name: tcp, port: 80, protocol: TCP}
    - {name: shop, port: 80, protocol: HTTP, hostname: shop.org, allowedRoutes: {kinds: [{kind: HTTPRoute}, {kind: TCPRoute}]}}
---
kind: ListenerSet
metadata: {namespace: b, name: newer}
spec: {parentRef: {namespace: a, name: web}, listeners: [{name: shop, port: 80, protocol: HTTP, hostname: shop.org}]}
---
kind: ListenerSet
metadata: {namespace: c, name: stranger}
spec: {parentRef: {namespace: a, name: web}, listeners: [{name: any, port: 82, protocol: HTTP}]}
---
kind: HTTPRoute
metadata: {namespace: b, name: shop}
spec:
  parentRefs:
    - {kind: ListenerSet, name: older}
    - {kind: ListenerSet, name: stranger, namespace: c}
    - {name: web, namespace: a, sectionName: own}
    - {name: web, namespace: a, sectionName: shop}
    - {name: absent}
  rules: [{}]
