# A working tenant with every kind of object, from which the generator's edits start.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {namespace: mallory, name: web}
spec:
  gatewayClassName: berth
  allowedListeners: {namespaces: {from: Same}}
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: https, port: 443, protocol: HTTPS, hostname: "*.invalid", tls: {certificateRefs: [{name: tls}]}}
    - {name: tls, port: 443, protocol: TLS, hostname: a.example.invalid, tls: {mode: Passthrough}}
    - {name: tcp, port: 7, protocol: TCP}
    - {name: udp, port: 7, protocol: UDP}
---
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {namespace: mallory, name: more}
spec:
  parentRef: {name: web}
  listeners:
    - {name: http, port: 80, protocol: HTTP, hostname: example.invalid}
    - {name: tls, port: 443, protocol: TLS, hostname: "*.example.invalid", tls: {certificateRefs: [{name: tls}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {namespace: mallory, name: web}
spec:
  parentRefs: [{name: web}, {kind: ListenerSet, name: more}]
  rules:
    - matches:
        - path: {type: RegularExpression, value: /a.*}
          headers: [{name: a, type: RegularExpression, value: b}]
          queryParams: [{name: a, value: b}]
      filters:
        - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: b}], remove: [c]}}
        - {type: CORS, cors: {allowOrigins: ["https://*.invalid"], allowHeaders: [a]}}
      backendRefs: [{name: web, port: 80}]
      timeouts: {request: 10s}
      retry: {attempts: 2, backoff: 1s, codes: [503]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {namespace: mallory, name: more}
spec:
  parentRefs: [{name: web}]
  hostnames: [example.invalid]
  rules:
    - matches: [{path: {value: /a}}]
      filters: [{type: RequestRedirect, requestRedirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /b}}}]
    - matches: [{path: {value: /b}}]
      filters: [{type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, percent: 5}}]
      backendRefs:
        - {name: missing, port: 80}
        - name: web
          port: 443
          filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /c}}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {namespace: mallory, name: web}
spec:
  parentRefs: [{name: web}]
  hostnames: [a.example.invalid]
  rules: [{matches: [{method: {type: RegularExpression, service: a, method: b}}], backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {namespace: mallory, name: web}
spec:
  parentRefs: [{name: web}, {kind: ListenerSet, name: more}]
  hostnames: ["*.example.invalid"]
  rules: [{backendRefs: [{name: web, port: 443}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {namespace: mallory, name: web}
spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: web, port: 80}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: UDPRoute
metadata: {namespace: mallory, name: web}
spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: web, port: 9000}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {namespace: mallory, name: web}
spec:
  targetRefs: [{group: "", kind: Service, name: web, sectionName: https}]
  validation: {hostname: example.invalid, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}
---
apiVersion: berth.dev/v1alpha1
kind: EnvoyProxy
metadata: {namespace: mallory, name: web}
spec: {}
---
apiVersion: berth.dev/v1alpha1
kind: ClientTrafficPolicy
metadata: {namespace: mallory, name: web}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: web}]
  clientIPDetection: {xForwardedFor: {trustedCIDRs: [192.0.2.0/24]}}
  tls:
    clientValidation:
      caCertificateRefs: [{kind: ConfigMap, name: ca}]
      subjectAltNames: {uris: [{type: RegularExpression, value: a.*}]}
  headers:
    earlyRequestHeaders: {set: [{name: a, value: b}]}
    lateResponseHeaders: {addIfAbsent: [{name: a, value: b}]}
  timeout: {tcp: {idleTimeout: 1h}, http: {idleTimeout: 1h}}
  connection: {connectionLimit: {value: 10, maxConnectionDuration: 1h}}
  tcpKeepalive: {probes: 3}
  http1: {ignoredUpgradeTypes: [{value: a}]}
  healthCheck: {path: /healthz}
---
apiVersion: berth.dev/v1alpha1
kind: BackendTrafficPolicy
metadata: {namespace: mallory, name: gateway}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: web}]
  loadBalancer: {type: ConsistentHash, consistentHash: {type: Cookie, cookie: {name: a, ttl: 1s, attributes: {b: c}}}}
  healthCheck:
    active: {type: HTTP, http: {path: /, expectedResponse: {type: Text, text: a}}}
    passive: {consecutiveGatewayErrors: 1}
  circuitBreaker: {retryBudget: {percent: {numerator: 1}}}
  proxyProtocol: {version: V2}
---
apiVersion: berth.dev/v1alpha1
kind: BackendTrafficPolicy
metadata: {namespace: mallory, name: route}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: more}]
  mergeType: StrategicMerge
  retry: {perRetry: {backOff: {baseInterval: 1s}}}
  faultInjection: {abort: {httpStatus: 503}}
  rateLimit:
    local:
      rules:
        - limit: {requests: 1, unit: Second}
          clientSelectors: [{headers: [{name: a, type: Distinct}], queryParams: [{name: a, value: b}], path: {value: /a}}]
  responseOverride:
    - match: {statusCodes: [{value: 404}], responseHeaders: [{name: a, value: {value: b}}]}
      response: {body: {inline: a}, header: {set: [{name: a, value: b}]}}
---
apiVersion: berth.dev/v1alpha1
kind: SecurityPolicy
metadata: {namespace: mallory, name: web}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: web}]
  cors: {allowOrigins: ["https://*.example.invalid"]}
  jwt:
    providers:
      - name: a
        localJWKS: {inline: '{"keys": [{"kty": "oct", "k": "AAAA"}]}'}
        claimToHeaders: [{claim: a, header: b}]
        extractFrom: {headers: [{name: a}]}
      - {name: b, remoteJWKS: {uri: "http://example.invalid/keys"}}
  extAuth: {http: {backendRefs: [{name: web, port: 80}], path: /a}}
  authorization:
    rules:
      - action: Allow
        operation: {path: {value: /a}}
        principal: {headers: [{name: a, values: [b]}], jwt: {provider: a, claims: [{name: a, values: [b]}]}}
---
apiVersion: berth.dev/v1alpha1
kind: SecurityPolicy
metadata: {namespace: mallory, name: streams}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: TCPRoute, name: web}, {group: gateway.networking.k8s.io, kind: TLSRoute, name: web}]
  authorization: {rules: [{action: Allow, principal: {clientCIDRs: [192.0.2.0/24]}}]}
