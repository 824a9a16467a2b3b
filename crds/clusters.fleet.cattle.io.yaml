apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: Cluster
    listKind: ClusterList
    plural: clusters
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".status.display.readyBundles"
      name: Bundles-Ready
      type: string
    - jsonPath: ".status.agent.lastSeen"
      name: Last-Seen
      type: string
    - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
      name: Status
      type: string
    - jsonPath: ".status.agent.version"
      name: Agent
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster that bundles can be deployed to.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How the cluster is reached.
            properties:
              agentAffinity:
                description: A managed agent's affinity.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              agentEnvVars:
                description: More environment variables for a managed agent.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              agentNamespace:
                description: The agent's namespace, which holds the accounts that bundles name. Its objects' set IDs end in it.
                type: string
              agentPullSecrets:
                description: Secrets in a managed agent's namespace to pull its image with.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              agentResources:
                description: A managed agent's requests and limits.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              agentSchedulingCustomization:
                description: A `priorityClass` and a `podDisruptionBudget` for a managed agent.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              agentTolerations:
                description: More tolerations for a managed agent.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              clientID:
                description: The ID with which this cluster's agent registers.
                type: string
              hostNetwork:
                description: Puts a managed agent on its node's network.
                type: boolean
              kubeConfigSecret:
                description: A Secret whose key `value` is a kubeconfig with inline credentials. The controller then deploys directly.
                type: string
              kubeConfigSecretNamespace:
                description: That Secret's namespace. The Cluster's if unset.
                type: string
              paused:
                description: Holds changes back from this cluster.
                type: boolean
              privateRepoURL:
                description: The registry to pull a managed agent from, in place of the one that its image names.
                type: string
              redeployAgentGeneration:
                description: Change this number to restart the built-in deployer for this cluster, or to deploy its managed agent again.
                format: int64
                type: integer
              templateValues:
                description: What `${ }` templates see as `.ClusterValues`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            description: What was last observed.
            properties:
              activeSchedule:
                description: That Schedule's window is open.
                type: boolean
              agent:
                description: The agent's last heartbeat. Unset if the controller deploys directly.
                properties:
                  heartbeatSeconds:
                    description: The time between heartbeats. Fleet's agent leaves it unset, and beats every 15 minutes.
                    format: int64
                    type: integer
                  lastSeen:
                    format: date-time
                    type: string
                  lastSeenAbleToDecrypt:
                    description: The last heartbeat of an agent that can decrypt. An older one that takes its place leaves this behind.
                    format: date-time
                    type: string
                  namespace:
                    description: The namespace in which the agent runs.
                    type: string
                  version:
                    description: Plimsoll's version. Fleet's agent leaves it unset.
                    type: string
                type: object
              agentAffinityHash:
                type: string
              agentConfigChanged:
                type: boolean
              agentDeployedGeneration:
                format: int64
                type: integer
              agentEnvVarsHash:
                type: string
              agentHostNetwork:
                type: boolean
              agentMigrated:
                type: boolean
              agentNamespaceMigrated:
                type: boolean
              agentPrivateRepoURL:
                type: string
              agentResourcesHash:
                type: string
              agentSchedulingCustomizationHash:
                type: string
              agentTLSMode:
                type: string
              agentTolerationsHash:
                type: string
              apiServerCAHash:
                type: string
              apiServerURL:
                type: string
              cattleNamespaceMigrated:
                type: boolean
              conditions:
                description: Ready, and what else is known. Stalled=True means that someone has to act.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    lastUpdateTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: "`plimsoll errors` explains each reason for a failure."
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              desiredReadyGitRepos:
                format: int64
                type: integer
              desiredReadyHelmOps:
                format: int64
                type: integer
              display:
                description: Text for the Rancher UI and `kubectl get`.
                properties:
                  readyBundles:
                    type: string
                  state:
                    type: string
                type: object
              failureCount:
                description: How many failures there are, listed or not.
                format: int64
                type: integer
              failures:
                description: What has failed, worst first. Capped. A retryable failure is listed once it has lasted 10 s.
                items:
                  properties:
                    bundle:
                      description: The Bundle's name.
                      type: string
                    class:
                      description: Terminal waits for a change; Retryable is being tried again.
                      type: string
                    cluster:
                      description: The Cluster, as namespace/name.
                      type: string
                    condition:
                      description: The condition under which this object's own failure is reported. Unset if the failure is a child's.
                      type: string
                    message:
                      description: What failed, where, and what to do.
                      type: string
                    object:
                      description: The object on that cluster.
                      type: string
                    path:
                      description: The file or folder in the repository.
                      type: string
                    reason:
                      description: "`plimsoll errors` explains each reason."
                      type: string
                    since:
                      description: When it began.
                      format: date-time
                      type: string
                    tolerated:
                      description: Whether the deployment goes on in spite of it.
                      type: boolean
                  type: object
                type: array
              garbageCollectionInterval:
                type: string
              namespace:
                description: The namespace that holds this cluster's BundleDeployments.
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              readyGitRepos:
                description: GitRepos whose deployments here are all ready.
                format: int64
                type: integer
              readyHelmOps:
                description: HelmOps whose deployment here is ready.
                format: int64
                type: integer
              resourceCounts:
                description: How many objects are in each state.
                properties:
                  desiredReady:
                    format: int64
                    type: integer
                  missing:
                    format: int64
                    type: integer
                  modified:
                    format: int64
                    type: integer
                  notReady:
                    format: int64
                    type: integer
                  orphaned:
                    format: int64
                    type: integer
                  ready:
                    format: int64
                    type: integer
                  unknown:
                    format: int64
                    type: integer
                  waitApplied:
                    format: int64
                    type: integer
                type: object
              scheduled:
                description: A Schedule covers this cluster.
                type: boolean
              summary:
                description: How many deployments are in each state.
                properties:
                  desiredReady:
                    format: int64
                    type: integer
                  errApplied:
                    format: int64
                    type: integer
                  modified:
                    format: int64
                    type: integer
                  nonReadyResources:
                    description: The ten worst deployments that are not ready.
                    items:
                      properties:
                        bundleState:
                          type: string
                        message:
                          type: string
                        modifiedStatus:
                          items:
                            description: An object that differs from what was deployed.
                            properties:
                              apiVersion:
                                type: string
                              changes:
                                description: The fields that changed, each with the manager that changed it.
                                items:
                                  type: string
                                type: array
                              delete:
                                description: It is no longer wanted, but is still there.
                                type: boolean
                              exist:
                                description: "With `missing`: an object of that name is there, but is not ours."
                                type: boolean
                              kind:
                                type: string
                              missing:
                                description: It is gone, or is no longer ours.
                                type: boolean
                              name:
                                type: string
                              namespace:
                                type: string
                              patch:
                                description: A merge patch that would restore it. Secret data is masked.
                                type: string
                            type: object
                          type: array
                        name:
                          type: string
                        nonReadyStatus:
                          items:
                            description: An object that is not healthy.
                            properties:
                              apiVersion:
                                type: string
                              kind:
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                              summary:
                                properties:
                                  error:
                                    type: boolean
                                  message:
                                    items:
                                      type: string
                                    type: array
                                  state:
                                    type: string
                                  transitioning:
                                    type: boolean
                                type: object
                              uid:
                                type: string
                            type: object
                          type: array
                      type: object
                    type: array
                  notReady:
                    format: int64
                    type: integer
                  outOfSync:
                    format: int64
                    type: integer
                  pending:
                    format: int64
                    type: integer
                  ready:
                    format: int64
                    type: integer
                  waitApplied:
                    format: int64
                    type: integer
                type: object
              warnings:
                description: What was ignored or worked around, here or below. Capped.
                items:
                  type: string
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
