apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustergroups.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    categories:
    - fleet
    kind: ClusterGroup
    listKind: ClusterGroupList
    plural: clustergroups
    singular: clustergroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".status.display.readyClusters"
      name: Clusters-Ready
      type: string
    - jsonPath: ".status.display.readyBundles"
      name: Bundles-Ready
      type: string
    - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A named set of the clusters in its namespace.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Who belongs.
            properties:
              selector:
                description: Picks the members. None if unset.
                properties:
                  matchExpressions:
                    description: Further tests on labels.
                    items:
                      properties:
                        key:
                          description: The label to test.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          type: string
                        values:
                          description: What In and NotIn compare with.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
            type: object
          status:
            description: What was last observed.
            properties:
              clusterCount:
                format: int64
                type: integer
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
              display:
                description: Text for the Rancher UI and `kubectl get`.
                properties:
                  readyBundles:
                    type: string
                  readyClusters:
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
              nonReadyClusterCount:
                format: int64
                type: integer
              nonReadyClusters:
                description: The first ten members that are not ready.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation that this status describes.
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
