apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schedules.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: Schedule
    listKind: ScheduleList
    plural: schedules
    singular: schedule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".spec.schedule"
      name: Schedule
      type: string
    - jsonPath: ".spec.duration"
      name: Duration
      type: string
    - jsonPath: ".status.active"
      name: Active
      type: string
    - jsonPath: ".status.nextStartTime"
      name: NextStart
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A recurring window outside which some clusters get no changes.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: When, and for which clusters.
            properties:
              duration:
                description: How long it stays open. Must be shorter than the gap between openings.
                maxLength: 32
                pattern: "^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$"
                type: string
              location:
                description: The time zone, such as Europe/Oslo. The controller's if unset.
                type: string
              schedule:
                description: "When the window opens: a Quartz cron expression, seconds first."
                type: string
              targets:
                properties:
                  clusters:
                    description: The clusters, in this namespace, that the window is for.
                    items:
                      description: Picks clusters. All criteria that are set must hold; with none set, nothing is picked.
                      properties:
                        clusterGroup:
                          description: A ClusterGroup that the cluster must be in.
                          type: string
                        clusterGroupSelector:
                          description: Picks clusters by the labels of a ClusterGroup that they are in.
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
                        clusterName:
                          description: A cluster's name, or its display name in Rancher.
                          type: string
                        clusterSelector:
                          description: Picks clusters by their labels.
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
                        name:
                          description: A name for this entry.
                          type: string
                      type: object
                    type: array
                type: object
            type: object
          status:
            description: What was last observed.
            properties:
              active:
                description: The window is open.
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
              matchingClusters:
                items:
                  type: string
                type: array
              nextStartTime:
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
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
