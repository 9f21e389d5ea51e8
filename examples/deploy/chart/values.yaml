# The configuration file of `podferry node`, key for key: see docs/configuration.md.
# The RBAC rules follow node.name, node.namespaces and node.server.requestCertificate.
config:
  provider:
    module: remote
    # For `remote`, give at least the executor's url.
    options: {}
  node:
    name: podferry-1
    server:
      port: 10250
      healthPort: 8080
  log:
    format: json

# The executor's bearer token. The chart keeps it in a Secret and sets provider.options.tokenFile.
token: ""
# In place of `token`, a Secret of your own. Each key becomes a file in /etc/podferry/secret; the key `token` is the bearer token.
existingSecret: ""

# Whether to grant the node's ServiceAccount its rights. Turn it off for a system:node identity, which needs none.
rbac: true

# Built from examples/deploy/Dockerfile. There is no published image, so name a registry of your own.
image:
  repository: localhost/podferry
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 2Gi

# These go into the node's pod as they are.
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
