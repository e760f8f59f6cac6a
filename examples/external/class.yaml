# A class whose Envoys you run yourself, each with a bootstrap from `berth bootstrap`. The demo uses it, since it
# has no kubelet. Do not apply it beside the chart, which installs a class of the same name.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: berth
spec:
  controllerName: berth.dev/gateway-controller
  parametersRef:
    group: berth.dev
    kind: EnvoyProxy
    namespace: berth-system
    name: external
---
apiVersion: berth.dev/v1alpha1
kind: EnvoyProxy
metadata:
  name: external
  namespace: berth-system
spec:
  fleet:
    mode: Shared
  provider:
    type: External
    kubernetes:
      envoyService:
        type: ClusterIP
