# The chart's defaults, but for one replica, one Envoy to a fleet, no access log, and a request that fits a small node.
image: berth.local/berth:dev
envoyImage: berth.local/envoy:dev
replicas: 1
classes:
  berth:
    parameters:
      telemetry: {accessLog: {disable: true}}
      provider: {kubernetes: {envoyDeployment: {replicas: 1, container: {resources: {requests: {cpu: 10m}}}}}}
