# What a class's parameters change in Envoy's resources. Statistics have no dot in the Gateway's name.
kind: EnvoyProxy
metadata: {namespace: berth, name: berth}
spec:
  ipFamily: DualStack
  limits: {connectionsPerGateway: 500}
  telemetry: {metrics: {enablePerRouteStats: true}}
  provider: {kubernetes: {envoyDaemonSet: {pod: {hostNetwork: true}}}}
---
kind: Gateway
metadata: {namespace: a, name: example.com}
spec: {gatewayClassName: berth, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
kind: HTTPRoute
metadata: {namespace: a, name: app}
spec: {parentRefs: [{name: example.com}], rules: [{backendRefs: [{name: app, port: 80}]}]}
---
kind: Service
metadata: {namespace: a, name: app}
spec: {ports: [{name: http, port: 80}]}
