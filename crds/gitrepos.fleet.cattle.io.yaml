apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gitrepos.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    categories:
    - fleet
    kind: GitRepo
    listKind: GitRepoList
    plural: gitrepos
    singular: gitrepo
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".spec.repo"
      name: Repo
      type: string
    - jsonPath: ".status.commit"
      name: Commit
      type: string
    - jsonPath: ".status.display.readyBundleDeployments"
      name: BundleDeployments-Ready
      type: string
    - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A git repository whose folders are deployed to clusters.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to deploy, and where.
            properties:
              branch:
                description: "The branch to follow. If unset: `master` if there is one, else the remote's HEAD."
                type: string
              bundles:
                description: The bundles, listed one by one. Replaces `paths`.
                items:
                  properties:
                    base:
                      description: The bundle's folder.
                      type: string
                    options:
                      description: A file in that folder to read in place of fleet.yaml.
                      type: string
                  type: object
                type: array
              caBundle:
                description: More certificate authorities to trust for git, as PEM.
                format: byte
                type: string
              clientSecretName:
                description: "A basic-auth, ssh-auth or GitHub App Secret for git. If unset: `gitcredential`, if there is one."
                type: string
              confirmDeletion:
                description: Kinds, such as PersistentVolumeClaim, whose objects are deleted only after `plimsoll approve`.
                items:
                  type: string
                type: array
              correctDrift:
                description: Whether changes made on the clusters are undone.
                properties:
                  enabled:
                    description: Restores fields and objects that drifted.
                    type: boolean
                  force:
                    description: Recreates an object if that is the only way to restore it.
                    type: boolean
                  keepFailHistory:
                    description: "Read by Fleet's agent only: a correction here makes no release record."
                    type: boolean
                type: object
              decryption:
                description: Decrypts the files that SOPS has encrypted.
                properties:
                  secretName:
                    description: A Secret with age keys, each under a name that ends in `.agekey`.
                    type: string
                type: object
              deleteNamespace:
                description: Deletes a bundle's namespace on the target cluster when the bundle is removed.
                type: boolean
              disablePolling:
                description: Looks for commits only after a webhook, an edit or a restart.
                type: boolean
              follow:
                description: Deploys only commits that have been Ready on another GitRepo. Replaces `branch`.
                properties:
                  approval:
                    description: Each commit also waits for `plimsoll approve`.
                    type: boolean
                  gitRepo:
                    description: The GitRepo on which a commit has to be Ready first. It must name the same repository.
                    type: string
                  namespace:
                    description: Its namespace, if that is another.
                    type: string
                  soak:
                    description: For how long the commit must have been Ready there.
                    maxLength: 32
                    pattern: "^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$"
                    type: string
                type: object
              forceSyncGeneration:
                description: Change this number to read the repository and deploy it again.
                format: int64
                type: integer
              helmRepoURLRegex:
                description: Chart credentials go only to URLs that begin with a match of this expression; to none if it is unset.
                type: string
              helmSecretName:
                description: A Secret with credentials for chart downloads.
                type: string
              helmSecretNameForPaths:
                description: A Secret with credentials for chart downloads, by bundle path. Wins over `helmSecretName`.
                type: string
              imageScanCommit:
                description: Kept for Fleet. Image scans are not supported.
                properties:
                  authorEmail:
                    type: string
                  authorName:
                    type: string
                  messageTemplate:
                    type: string
                type: object
              imageScanInterval:
                description: Kept for Fleet. Image scans are not supported.
                maxLength: 32
                pattern: "^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$"
                type: string
              insecureSkipTLSVerify:
                description: Accepts any certificate from the git server and chart repositories.
                type: boolean
              keepResources:
                description: Leaves the objects in place when a bundle is removed.
                type: boolean
              ociRegistrySecret:
                description: "A Secret naming a registry that stores the Bundles' files. If unset: `ocistorage`, if there is one."
                type: string
              paths:
                description: Folders, or globs of folders, to search for bundles. The root if unset.
                items:
                  type: string
                type: array
              paused:
                description: Holds changes back from the clusters. The repository is still read.
                type: boolean
              pollingInterval:
                description: How often to look for a new commit. 15s if unset.
                maxLength: 32
                pattern: "^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$"
                type: string
              repo:
                description: The repository's HTTP, HTTPS or SSH URL.
                minLength: 1
                type: string
              revision:
                description: A commit, tag or branch to deploy. Wins over `branch`.
                type: string
              serviceAccount:
                description: An account on the target cluster whose rights are used to deploy.
                type: string
              targetNamespace:
                description: Forces every object into this namespace, and refuses cluster-scoped ones.
                type: string
              targets:
                description: The clusters to deploy to. The ClusterGroup `default` if unset.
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
              verify:
                description: Deploys only a commit that a trusted key has signed, or whose annotated tag in `revision` it has.
                properties:
                  secretName:
                    description: "A Secret with the trusted public keys: SSH under names that end in `.sshpub`, and PGP in `.asc`."
                    type: string
                type: object
              webhookSecret:
                description: A Secret that this repository's webhooks are checked against, in place of the global one.
                type: string
            required:
            - repo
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
              commit:
                description: |-
                  The newest commit fetched, or the one that a rollback or `follow` picks. The conditions are about this
                  commit.
                type: string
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
              desiredReadyClusters:
                description: Clusters that are targeted.
                format: int64
                type: integer
              display:
                description: Text for the Rancher UI and `kubectl get`.
                properties:
                  error:
                    type: boolean
                  message:
                    type: string
                  readyBundleDeployments:
                    type: string
                  state:
                    type: string
                  transitioning:
                    type: boolean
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
              gitJobStatus:
                description: "Whether the commit has become Bundles: InProgress, Current, Failed or Terminating."
                type: string
              healthyBundles:
                description: A hash of the Bundles as they were last healthy.
                type: string
              healthySince:
                description: Since when no commit has failed, lost its health or been rolled back.
                format: date-time
                type: string
              history:
                description: The last ten commits or chart versions, newest first.
                items:
                  properties:
                    commit:
                      description: For a GitRepo.
                      type: string
                    healthySince:
                      description: Since when it was healthy without a break. Unset once it is withdrawn.
                      format: date-time
                      type: string
                    id:
                      description: Higher for each later entry.
                      format: int64
                      type: integer
                    message:
                      description: The first failure, if it is Stalled or matches no cluster.
                      type: string
                    optionsHash:
                      description: "For a HelmOp: a hash of its values and options."
                      type: string
                    parent:
                      description: The commit before it, unless it is a merge.
                      type: string
                    readyAt:
                      description: When it was first healthy on every target.
                      format: date-time
                      type: string
                    reasons:
                      description: What stalled it or, if it is Ready, what was tolerated.
                      items:
                        type: string
                      type: array
                    result:
                      description: Progressing, the last verdict (Ready or Stalled), or Overtaken if it was replaced before any.
                      type: string
                    rollback:
                      description: It was deployed by `plimsoll rollback`.
                      type: boolean
                    seenAt:
                      description: When it was fetched.
                      format: date-time
                      type: string
                    subject:
                      description: The first line of the commit's message.
                      type: string
                    unchanged:
                      description: It changed no Bundle.
                      type: boolean
                    version:
                      description: For a HelmOp.
                      type: string
                    withdrawn:
                      description: A rollback or a forced push has gone back past it.
                      type: boolean
                  type: object
                type: array
              incidents:
                description: The causes that stall it, and the last twenty that have ended. Oldest first.
                items:
                  description: One cause, on however many clusters.
                  properties:
                    beganWith:
                      description: The commit or chart version at which it began.
                      type: string
                    bundle:
                      type: string
                    class:
                      type: string
                    clusterCount:
                      description: The most clusters that it has been seen on at once.
                      format: int64
                      type: integer
                    clusters:
                      description: The first three of its clusters.
                      items:
                        type: string
                      type: array
                    condition:
                      description: The condition under which it is reported. Unset if it is a Bundle's.
                      type: string
                    endedAt:
                      description: When it was known to be over.
                      format: date-time
                      type: string
                    endedWith:
                      description: The commit or chart version at the later of those two times.
                      type: string
                    id:
                      description: Higher for each later incident.
                      format: int64
                      type: integer
                    message:
                      description: What failed, where, and what to do.
                      type: string
                    object:
                      type: string
                    path:
                      type: string
                    reason:
                      type: string
                    recoveredAt:
                      description: When the source then came to rest with no cause left.
                      format: date-time
                      type: string
                    since:
                      description: When it began to stall the source.
                      format: date-time
                      type: string
                  type: object
                type: array
              lastPollingTriggered:
                description: When the repository was last polled, as of the last other change to this status.
                format: date-time
                type: string
              lastReadyCommit:
                description: The last commit, or chart version, that was healthy on every target.
                type: string
              lastSyncedImageScanTime:
                format: date-time
                type: string
              lastWebhookTime:
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              perClusterResourceCounts:
                additionalProperties:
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
                description: Object counts by cluster, as namespace/name.
                type: object
              pollingCommit:
                description: The newest commit that a poll found.
                type: string
              promotion:
                description: How `spec.follow` stands.
                properties:
                  commit:
                    description: The last commit that was let through.
                    type: string
                  from:
                    description: The GitRepo that is followed, as namespace/name.
                    type: string
                  message:
                    description: What is waiting, and for what.
                    type: string
                  waiting:
                    description: The commits that have been Ready there and are not yet let through, newest first. Capped.
                    items:
                      properties:
                        commit:
                          type: string
                        since:
                          description: When its soak began.
                          format: date-time
                          type: string
                        soaked:
                          description: Its soak is over, so it waits only for an approval.
                          type: boolean
                        until:
                          description: When its soak ends.
                          format: date-time
                          type: string
                      type: object
                    type: array
                type: object
              readyClusters:
                description: Clusters on which every deployment is ready.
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
              resources:
                description: The deployed objects, with their state on each cluster. Capped, unhealthy ones last to go.
                items:
                  properties:
                    apiVersion:
                      type: string
                    error:
                      type: boolean
                    id:
                      type: string
                    incompleteState:
                      type: boolean
                    kind:
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    perClusterState:
                      description: Clusters, as namespace/name, by the object's state there.
                      properties:
                        missing:
                          items:
                            type: string
                          type: array
                        modified:
                          items:
                            type: string
                          type: array
                        notReady:
                          items:
                            type: string
                          type: array
                        orphaned:
                          items:
                            type: string
                          type: array
                        pending:
                          items:
                            type: string
                          type: array
                        ready:
                          items:
                            type: string
                          type: array
                        unknown:
                          items:
                            type: string
                          type: array
                        waitApplied:
                          items:
                            type: string
                          type: array
                      type: object
                    state:
                      type: string
                    transitioning:
                      type: boolean
                    type:
                      type: string
                  type: object
                type: array
              rolledBackFrom:
                description: The commit that a rollback keeps from the clusters.
                type: string
              signer:
                description: "Under `spec.verify`: who has signed `commit`."
                properties:
                  fingerprint:
                    description: As `ssh-keygen -l` or `gpg --fingerprint` gives it, without spaces.
                    type: string
                  key:
                    description: The entry of the Secret that holds the key.
                    type: string
                  name:
                    description: The SSH key's comment, or the PGP key's user ID.
                    type: string
                  tag:
                    description: The tag that was signed. Unset if it was the commit.
                    type: string
                type: object
              storedCommit:
                description: "Under `--commit-labels=changed`: the commit for which the Bundles stand, whatever their labels say."
                properties:
                  commit:
                    description: Every Bundle stands for this commit, but for those that are kept back, unwritten, or of a later push.
                    type: string
                  hash:
                    description: A hash of the Bundles' names and commit labels as that push left them.
                    type: string
                  number:
                    description: The push that brought it. Later pushes have higher numbers.
                    format: int64
                    type: integer
                  unwritten:
                    additionalProperties:
                      type: string
                    description: The Bundles that could not be written, each with the commit that it still stands for.
                    type: object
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
              updateGeneration:
                description: The `forceSyncGeneration` that was last acted on.
                format: int64
                type: integer
              warnings:
                description: What was ignored or worked around, here or below. Capped.
                items:
                  type: string
                type: array
              webhookCommit:
                description: "The commit that the last webhook spoke of. Only a hint: the branch's real tip is fetched."
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
