# One of three tenants that ask for the same port, hostname and path. Each gets an address of its own.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: web
  namespace: team-a
spec:
  gatewayClassName: berth
  listeners:
    - name: http
      protocol: HTTP
      port: 80
      hostname: shop.example.com
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shop
  namespace: team-a
spec:
  parentRefs:
    - name: web
  rules:
    - matches:
        - path: {type: PathPrefix, value: /cart}
      backendRefs:
        - name: shop
          port: 80
---
apiVersion: v1
kind: Service
metadata:
  name: shop
  namespace: team-a
spec:
  selector:
    app: shop
  ports:
    - name: http
      port: 80
      targetPort: 3000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  namespace: team-a
spec:
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      containers:
        - name: echo
          image: registry.k8s.io/gateway-api/conformance/echo-basic:v0.2.0
          env:
            - name: NAMESPACE
              value: team-a
