# A tenant of Envoy Gateway. The fields called "future" stand for those of a later release.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: eg}
spec: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {namespace: shop, name: web, labels: {team: shop}, annotations: {meta.helm.sh/release-name: shop}}
spec: {gatewayClassName: eg, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {namespace: shop, name: web}
spec:
  parentRefs: [{name: web}]
  rules:
    - backendRefs: [{name: web, port: 80}]
      filters:
        - {type: ExtensionRef, extensionRef: {group: gateway.envoyproxy.io, kind: HTTPRouteFilter, name: strip}}
    - {name: staff, matches: [{path: {value: /staff}}], backendRefs: [{name: web, port: 80}]}
    - {name: newer, matches: [{path: {value: /newer}}], backendRefs: [{name: web, port: 80}]}
    - {name: teapot, matches: [{path: {value: /teapot}}], backendRefs: [{name: web, port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {namespace: shop, name: scripted, labels: {script: "yes"}}
spec:
  parentRefs: [{name: web}]
  rules: [{matches: [{path: {value: /scripted}}], backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: HTTPRouteFilter
metadata: {namespace: shop, name: strip}
spec:
  urlRewrite: {path: {type: ReplaceRegexMatch, replaceRegexMatch: {pattern: ^/v1/, substitution: /}}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {namespace: shop, name: limits}
spec:
  targetRef: {group: gateway.networking.k8s.io, kind: HTTPRoute, name: web, sectionName: teapot}
  faultInjection: {abort: {httpStatus: 418}}
  future: true
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {namespace: shop, name: staff}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: web, sectionName: staff}]
  basicAuth: {users: {name: staff}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {namespace: shop, name: newer}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: web, sectionName: newer}]
  futureLogin: {issuer: https://login.example.com}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: {namespace: shop, name: script}
spec:
  targetSelectors: [{group: gateway.networking.k8s.io, kind: HTTPRoute, matchLabels: {script: "yes"}}]
  lua: [{type: Inline, inline: "function envoy_on_request(request) end"}]
---
apiVersion: v1
kind: Secret
metadata: {namespace: shop, name: staff}
stringData: {.htpasswd: "ann:{SHA}6NSi9zGis3/LFpY50UzLk1CVLVk="}
