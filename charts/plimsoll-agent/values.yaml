# The first six are what the Secret of a ClusterRegistrationToken holds under `values`. Leave them empty if the
# agent has registered before, or takes over from Fleet's.
apiServerURL: ""
apiServerCA: ""
token: ""
tokenName: ""
clusterNamespace: ""
systemRegistrationNamespace: cattle-fleet-clusters-system

# With system-store, an API server that the image's public authorities vouch for is trusted without apiServerCA.
agentTLSMode: strict

# Joins the Cluster that has this spec.clientID. If empty, the UID of the kube-system namespace is used.
clientID: ""
# For the Cluster that registration creates.
labels: {}
# Its name. If empty, one is made from the client ID.
clusterName: ""

# Scale Fleet's agent in this namespace to 0, once this one has reached the management cluster.
replaceFleetAgent: false

image:
  # Required: where you pushed the image of `make image` or the Dockerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica holds the Lease and works; the others stand by.
replicas: 1

# How long a retryable failure may last before its object is Stalled.
retryBudget: 2m
logLevel: info
logFormat: json

# Charts that HelmOps name. Losing the cache costs only a download. Its size is also the disk budget.
cache:
  sizeLimit: 1Gi

# The memory limit is also the budget that renderers and downloads keep to. Give it 512Mi or more.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 1Gi

# Such as HTTPS_PROXY and NO_PROXY.
extraEnv: []
extraArgs: []
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# If empty, nodes labelled fleet.cattle.io/agent=true are preferred.
affinity: {}
hostNetwork: false

# The controller fills this in for an agent that it manages, mostly from the Cluster's agent fields.
managed: {}
