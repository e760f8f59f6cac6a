# The class berth-edge, with Envoys that you run yourself: its edge is the fleet berth-edge:edge. Do not apply it beside
# the chart, which installs a class of the same name.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: berth-edge
spec:
  controllerName: berth.dev/gateway-controller
  parametersRef:
    group: berth.dev
    kind: EnvoyProxy
    namespace: berth-system
    name: external-edge
---
apiVersion: berth.dev/v1alpha1
kind: EnvoyProxy
metadata:
  name: external-edge
  namespace: berth-system
spec:
  provider:
    type: External
  edge: {}
