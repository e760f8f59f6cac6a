# The chart's defaults, but for the images, shorter waits, and requests that fit a small node.
image: berth.local/berth:dev
envoyImage: berth.local/envoy:dev
minReadySeconds: 1
log: {format: text}
rbac: {operators: [{kind: User, name: operator}]}
extraArgs: [--ca-overlap=15s]
classes:
  berth:
    parameters: &small
      concurrency: 1
      shutdown: {minDrainDuration: 5s, drainTimeout: 30s}
      provider: {kubernetes: {envoyDeployment: {container: {resources: {requests: {cpu: 10m}}}}}}
  berth-dedicated:
    parameters: *small
