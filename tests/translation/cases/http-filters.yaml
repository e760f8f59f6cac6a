# Text that is special to Envoy arrives as typed. A redirect repeats the listener's port, never the container's.
kind: Gateway
metadata: {namespace: a, name: web}
spec: {gatewayClassName: berth, listeners: [{name: http, port: 8080, protocol: HTTP}]}
---
kind: HTTPRoute
metadata: {namespace: a, name: filters}
spec:
  parentRefs: [{name: web}]
  rules:
    - name: headers
      matches: [{path: {value: /headers}}]
      filters:
        - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: X-Set, value: "100%"}], add: [{name: X-Add, value: a}], remove: [X-Gone]}}
        - {type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: Server, value: shop}]}}
        - {type: CORS, cors: {allowOrigins: ["https://*.a.org:443", "http://b.org:8080"], allowMethods: [GET, PUT], exposeHeaders: ["*"], allowCredentials: true}}
      backendRefs: [{name: app, port: 80}]
    - name: redirect
      matches: [{path: {value: /old}}]
      filters: [{type: RequestRedirect, requestRedirect: {hostname: new.org, statusCode: 308, path: {type: ReplacePrefixMatch, replacePrefixMatch: /new/}}}]
    - name: strip
      matches: [{path: {value: /a.b+}}]
      filters: [{type: URLRewrite, urlRewrite: {hostname: inner.org, path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]
      backendRefs: [{name: app, port: 80}]
      timeouts: {request: 10s, backendRequest: 2s}
    - name: retry
      matches: [{path: {value: /retry}}]
      filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: '/\1'}}}]
      backendRefs: [{name: app, port: 80}]
      timeouts: {request: 10s, backendRequest: 2s}
      retry: {attempts: 2, codes: [503], backoff: 100ms}
    - name: each-backend
      filters: [{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: x-from, value: rule}]}}]
      backendRefs:
        - {name: app, port: 80, weight: 1}
        - name: app
          port: 80
          weight: 3
          filters:
            - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-from, value: backend}]}}
            - {type: RequestMirror, requestMirror: {backendRef: {name: app, port: 80}, percent: 20}}
---
kind: Service
metadata: {namespace: a, name: app}
spec: {ports: [{name: http, port: 80}]}
