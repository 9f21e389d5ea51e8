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

# The node may read the Secrets of the namespaces that it serves, so say which those are: list them in
# config.node.namespaces, or set this to let it read every Secret in the cluster.
allNamespaces: false

# A second replica is a standby, which takes over when the first fails.
replicas: 1

# The executor's bearer token. The chart keeps it in a Secret and sets provider.options.tokenFile.
token: ""
# In place of `token`, a Secret of your own. Each key becomes a file in /etc/podferry/secret; the key `token` is the bearer token.
existingSecret: ""

# Whether to grant the node's ServiceAccount its rights. Turn it off for a system:node identity, which needs none.
rbac: true

# A StorageClass with the node's name, whose claims become folders at the site: see docs/storage.md.
storage:
  enabled: false
  defaultClass: false
  reclaimPolicy: Delete

# The rights for giving pods an address in the cluster, which also needs config.node.network: see docs/network.md.
network:
  enabled: false

# Lets only these peers reach the node's ports. The API server must be among them, for logs and exec.
networkPolicy:
  enabled: false
  from: []

# Objects for the Prometheus operator, and a dashboard for Grafana's sidecar: see docs/monitoring.md.
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  # For the monitor and the rules, such as the label by which your Prometheus selects them.
  labels: {}
  # The node signs its own certificate unless it is given one.
  tlsConfig:
    insecureSkipVerify: true

# Built from examples/deploy/Dockerfile. There is no published image, so name a registry of your own.
image:
  repository: localhost/podferry
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:4a1c..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 2Gi

# Added to every object.
labels: {}
serviceAccount:
  annotations: {}

# These meet the restricted Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# The chart adds a rule that keeps the pod off virtual nodes.
affinity: {}

# These go into the node's pod as they are.
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""
