# Each HTTPS listener has its own routes, and answers 421 for the others' names. One without its Secret is closed.
kind: Gateway
metadata: {namespace: a, name: web}
spec:
  gatewayClassName: berth
  tls: {frontend: {default: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}}}
  listeners:
    - {name: wildcard, port: 443, protocol: HTTPS, hostname: "*.example.com", tls: {certificateRefs: [{name: tls}]}}
    - {name: shop, port: 443, protocol: HTTPS, hostname: shop.example.com, tls: {certificateRefs: [{name: tls}, {name: missing}]}}
    - {name: pending, port: 443, protocol: HTTPS, hostname: new.example.com, tls: {certificateRefs: [{name: missing}]}}
---
kind: HTTPRoute
metadata: {namespace: a, name: away}
spec:
  parentRefs: [{name: web}]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {hostname: example.org}}]}]
---
kind: Secret
metadata: {namespace: a, name: tls}
stringData: {tls.crt: $CERTIFICATE, tls.key: $KEY}
---
kind: ConfigMap
metadata: {namespace: a, name: ca}
data: {ca.crt: $AUTHORITY}
