# The oldest policy for a port wins. gRPC matches rank by service, method and headers, and refuse with 503.
kind: Gateway
metadata: {namespace: a, name: web}
spec:
  gatewayClassName: berth
  tls: {backend: {clientCertificateRef: {name: tls}}}
  listeners: [{name: http, port: 80, protocol: HTTP}]
---
kind: GRPCRoute
metadata: {namespace: a, name: app}
spec:
  parentRefs: [{name: web}]
  rules:
    - {name: nowhere}
    - {name: method, matches: [{method: {method: Get}}], backendRefs: [{name: app, port: 444}]}
    - {name: service, matches: [{method: {service: shop.Cart}}], backendRefs: [{name: app, port: 443}]}
    - {name: regex, matches: [{method: {type: RegularExpression, service: '^shop\.v\d\..*$'}}], backendRefs: [{name: app, port: 443}]}
---
kind: BackendTLSPolicy
metadata: {namespace: a, name: whole-service}
spec:
  targetRefs: [{group: "", kind: Service, name: app}]
  validation: {hostname: app.example.com, caCertificateRefs: [{group: "", kind: ConfigMap, name: missing}]}
---
kind: BackendTLSPolicy
metadata: {namespace: a, name: older}
spec:
  targetRefs: [{group: "", kind: Service, name: app, sectionName: grpc}]
  validation:
    hostname: app.example.com
    caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]
    subjectAltNames: [{type: URI, uri: "spiffe://example.com/app"}, {type: Hostname, hostname: "*.example.com"}]
---
kind: BackendTLSPolicy
metadata: {namespace: a, name: newer}
spec:
  targetRefs: [{group: "", kind: Service, name: app, sectionName: grpc}]
  validation: {hostname: app.example.com, wellKnownCACertificates: System}
---
kind: Secret
metadata: {namespace: a, name: tls}
stringData: {tls.crt: $CERTIFICATE, tls.key: $KEY}
---
kind: ConfigMap
metadata: {namespace: a, name: ca}
data: {ca.crt: $AUTHORITY}
---
kind: Service
metadata: {namespace: a, name: app}
spec: {ports: [{name: grpc, port: 443}, {name: other, port: 444}]}
