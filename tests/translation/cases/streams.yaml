# The oldest route takes a TCP or UDP listener, and the most specific takes a server name.
kind: Gateway
metadata: {namespace: a, name: web}
spec:
  gatewayClassName: berth
  listeners:
    - {name: tcp, port: 53, protocol: TCP}
    - {name: udp, port: 53, protocol: UDP}
    - {name: passthrough, port: 443, protocol: TLS, hostname: "*.example.com", tls: {mode: Passthrough}}
    - {name: terminate, port: 443, protocol: TLS, hostname: db.example.com, tls: {certificateRefs: [{name: tls}]}}
---
kind: TCPRoute
metadata: {namespace: a, name: older}
spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: app, port: 53, weight: 3}, {name: missing, port: 53}]}]}
---
kind: TCPRoute
metadata: {namespace: a, name: newer}
spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: other, port: 53}]}]}
---
kind: UDPRoute
metadata: {namespace: a, name: dns}
spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: app, port: 53, weight: 3}, {name: other, port: 53}]}]}
---
kind: TLSRoute
metadata: {namespace: a, name: names}
spec: {parentRefs: [{name: web}], hostnames: [a.example.com, db.example.com], rules: [{backendRefs: [{name: app, port: 53}]}]}
---
kind: Secret
metadata: {namespace: a, name: tls}
stringData: {tls.crt: $CERTIFICATE, tls.key: $KEY}
---
kind: Service
metadata: {namespace: a, name: app}
spec: {ports: [{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]}
---
kind: Service
metadata: {namespace: a, name: other}
spec: {ports: [{port: 53}]}
---
kind: EndpointSlice
metadata: {namespace: a, name: app, labels: {kubernetes.io/service-name: app}}
ports: [{name: tcp, port: 5301}, {name: udp, port: 5302}]
endpoints: [{addresses: [192.0.2.1]}]
