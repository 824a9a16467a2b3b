image:
  # Required: where you pushed the image of `make image` or the Dockerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Of each shard. One replica holds the Lease and works; the others stand by and take webhooks.
replicas: 1

# Extra controllers, each for the objects labelled fleet.cattle.io/shard-ref=ID.
# - id: europe
#   nodeSelector: {}
shards: []

# How long a retryable failure may last before its object is Stalled.
retryBudget: 2m
logLevel: info
logFormat: json

# How agents reach this cluster's API server, and its authority as PEM. If empty, what the controller itself uses,
# which inside a cluster is an address that only its own pods can reach.
apiServerURL: ""
apiServerCA: ""
# Do not let a registering agent choose its Cluster's labels.
ignoreClusterRegistrationLabels: false
# How often Fleet's agents check in, such as 2h. If empty, what Fleet's own settings say, or else 15m.
agentCheckinInterval: ""

localCluster:
  # If false, the controller neither creates the Cluster fleet-local/local nor deploys to it. An agent there still does.
  enabled: true

# With an image here, the controller installs and upgrades the agents.
agent:
  image:
    repository: ""
    # The chart's appVersion if empty.
    tag: ""
  # Values of the plimsoll-agent chart, for every such agent.
  values: {}
  # As in fleet.yaml. If empty, Clusters labelled plimsoll.dev/canary go first, behind a gate.
  rolloutStrategy: {}

# Put Plimsoll's fields back when the CRDs lose them, as in a Rancher upgrade. If false, the controller stops and waits.
restoreCRDs: true

# Which Bundles and BundleDeployments get a new commit's label: `all`, as under Fleet, or only those that it has
# `changed`, which spares two writes for each of the others.
commitLabels: all

# Whether Fleet is installed in this namespace, and so has the Service gitjob and two ConfigMaps. If null, the chart
# looks. `helm template` cannot, so say true there.
besideFleet: null

webhook:
  service:
    # Fleet's name, so that an existing Ingress keeps working.
    name: gitjob
    type: ClusterIP
    port: 80
    annotations: {}

knownHosts:
  # Trust the published SSH host keys of GitHub, GitLab, Bitbucket and Azure DevOps.
  public: true
  # More lines in known_hosts format.
  extra: []

# Git repositories and charts. Losing the cache costs only a download. Its size is also the disk budget.
cache:
  sizeLimit: 4Gi

metrics:
  # Both need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}

# The memory limit is also the budget that renderers and downloads keep to. Give it 512Mi or more.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi

# Such as HTTPS_PROXY and NO_PROXY.
extraEnv: []
extraArgs: []
podAnnotations: {}
priorityClassName: ""
# Added to kubernetes.io/os: linux, and to the tolerations that Fleet has.
nodeSelector: {}
tolerations: []
affinity: {}
