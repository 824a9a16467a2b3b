apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notifiers.plimsoll.dev
spec:
  group: plimsoll.dev
  names:
    kind: Notifier
    listKind: NotifierList
    plural: notifiers
    singular: notifier
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".spec.type"
      name: Type
      type: string
    - jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
      name: Ready
      type: string
    - jsonPath: ".status.lastDeliveryTime"
      name: Last-Delivery
      type: string
    - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Tells a forge, a chat channel or a webhook what happens to the GitRepos and HelmOps of its namespace.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Whom to tell, and of which sources.
            properties:
              announceDeployments:
                description: "For Slack, Teams and Discord: also announces each commit that is deployed and has changed something."
                type: boolean
              apiURL:
                description: "For CommitStatus: the root of the forge's API. If unset, it is worked out from the GitRepos' URLs."
                type: string
              forge:
                description: "For CommitStatus: the kind of forge. It is known for the public hosts."
                enum:
                - GitHub
                - GitLab
                - Gitea
                - BitbucketCloud
                - BitbucketServer
                - AzureDevOps
                - null
                type: string
              secretName:
                description: A Secret with `token` for a forge, or else with `url`, and for a Webhook `signingKey`.
                type: string
              selector:
                description: Picks the sources by their labels. All if unset.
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
              type:
                description: What kind of receiver it is.
                enum:
                - CommitStatus
                - Slack
                - Teams
                - Discord
                - Webhook
                - null
                type: string
            required:
            - secretName
            - type
            type: object
          status:
            default:
              conditions:
              - message: waiting for the first pass
                reason: Progressing
                status: "False"
                type: Ready
              observedGeneration: -1
            description: What was last observed.
            properties:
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
              foundForge:
                description: The forge that gets the token, if `apiURL` is unset. It stays until the spec changes.
                properties:
                  apiURL:
                    type: string
                  forge:
                    enum:
                    - GitHub
                    - GitLab
                    - Gitea
                    - BitbucketCloud
                    - BitbucketServer
                    - AzureDevOps
                    type: string
                  generation:
                    description: The generation for which it was found.
                    format: int64
                    type: integer
                  host:
                    description: The host of its repositories.
                    type: string
                type: object
              lastDeliveryTime:
                description: When the receiver last took a message.
                format: date-time
                type: string
              notBefore:
                description: The receiver has asked for no request before this time.
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              told:
                additionalProperties:
                  properties:
                    deployed:
                      description: The ID of the last entry of the source's history that needs no announcement any more.
                      format: int64
                      type: integer
                    incidents:
                      properties:
                        begun:
                          description: The ID of the last whose beginning was told.
                          format: int64
                          type: integer
                        open:
                          description: The IDs of those whose end is yet to be told.
                          items:
                            format: int64
                            type: integer
                          type: array
                        since:
                          description: Those that had ended by then are not told.
                          format: date-time
                          type: string
                      type: object
                    posted:
                      description: The last commit status.
                      properties:
                        commit:
                          type: string
                        digest:
                          description: A hash of what it said.
                          type: string
                        id:
                          description: The ID of its entry in the source's history.
                          format: int64
                          type: integer
                        pending:
                          description: It has yet to be closed.
                          type: boolean
                        repo:
                          description: The repository's URL.
                          type: string
                      type: object
                  type: object
                description: What the receiver has been told, by source.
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
