# Two Gateways for `berth run -f examples/local/site.yaml`, with no Kubernetes.
#
#   curl -i http://127.0.0.1:8080/old      a redirect, which needs no backend
#   python3 -m http.server 3000 &
#   curl http://127.0.0.1:8080/            that server's answer
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: web}
spec:
  gatewayClassName: berth
  listeners:
    - {name: http, protocol: HTTP, port: 8080}
---
# It asks for the same port, and so gets another, which it keeps.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: preview}
spec:
  gatewayClassName: berth
  listeners:
    - {name: http, protocol: HTTP, port: 8080}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: app}
spec:
  parentRefs: [{name: web}, {name: preview}]
  rules:
    - matches: [{path: {value: /old}}]
      filters:
        - type: RequestRedirect
          requestRedirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}
    - backendRefs: [{name: app, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: app}
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: app
  labels: {kubernetes.io/service-name: app}
addressType: IPv4
ports: [{name: http, port: 3000}]
endpoints: [{addresses: [127.0.0.1]}]
