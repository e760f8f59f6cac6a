apiVersion: v2
name: berth
description: A Gateway API control plane that puts many tenants' Gateways on shared Envoy fleets
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [gateway-api, envoy, ingress]
