apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bundledeployments.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: BundleDeployment
    listKind: BundleDeploymentList
    plural: bundledeployments
    singular: bundledeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".status.display.deployed"
      name: Deployed
      type: string
    - jsonPath: ".status.display.monitored"
      name: Monitored
      type: string
    - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One Bundle on one cluster. The controller writes the spec, and that cluster's deployer the status.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the cluster should run.
            properties:
              correctDrift:
                description: Whether changes made on the cluster are undone.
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
              dependsOn:
                description: Bundles that must be ready on this cluster first.
                items:
                  properties:
                    acceptedStates:
                      description: The states that are good enough. Only Ready if unset.
                      items:
                        type: string
                      type: array
                    name:
                      description: A Bundle in the same namespace.
                      type: string
                    selector:
                      description: Picks Bundles by label.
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
                type: array
              deploymentID:
                description: The Content's name and the options' hash, joined by a colon.
                type: string
              downstreamResourcesGeneration:
                description: Changes whenever a copy of one of `downstreamResources` changes.
                format: int64
                type: integer
              helmChartOptions:
                description: Set if the deployer is to download the chart itself.
                properties:
                  helmOpCABundle:
                    description: More certificate authorities to trust, as PEM.
                    format: byte
                    type: string
                  helmOpInsecureSkipTLSVerify:
                    description: Accepts any certificate from the chart's repository.
                    type: boolean
                  helmOpSecretName:
                    description: A Secret with credentials for the chart's repository.
                    type: string
                type: object
              keysVersion:
                description: Changes whenever the age keys that the deployer has been given change.
                type: string
              ociContents:
                description: The files are in a registry, reached with the Secret that is named as the content.
                type: boolean
              offSchedule:
                description: The cluster is outside its Schedule's window.
                type: boolean
              options:
                description: The options to deploy with. Values are in the Secret of the same name.
                properties:
                  allowEmpty:
                    description: Lets a bundle that had objects render to none, which prunes them all.
                    type: boolean
                  allowedTargetNamespaceSelector:
                    description: The release namespace must match this selector.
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
                  assertions:
                    description: Checks on live objects, made once everything is applied.
                    items:
                      properties:
                        apiVersion:
                          type: string
                        expression:
                          description: CEL over the live object, which is `self`. It must be true.
                          type: string
                        failOk:
                          description: Reports a failure but holds nothing up.
                          type: boolean
                        kind:
                          type: string
                        message:
                          description: What to report if it is false.
                          type: string
                        name:
                          description: What the status calls this check.
                          type: string
                        namespace:
                          description: The object's namespace. The release namespace if unset.
                          type: string
                        objectName:
                          description: The object to check. If unset, every object of this kind in the bundle.
                          type: string
                      type: object
                    type: array
                  correctDrift:
                    description: Whether changes made on the cluster are undone.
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
                  createNamespace:
                    description: Whether a missing release namespace is created. True if unset.
                    type: boolean
                  decryption:
                    description: Set by the controller if the bundle has encrypted files.
                    properties:
                      failure:
                        description: Why a target's values file could not be decrypted. Its clusters get nothing new.
                        properties:
                          message:
                            type: string
                          path:
                            type: string
                          reason:
                            type: string
                        type: object
                      secretName:
                        description: The Secret with the age keys that its manifests are decrypted with.
                        type: string
                      values:
                        description: JSON Pointers to the Helm values that were decrypted, so that they are never shown.
                        items:
                          type: string
                        type: array
                    type: object
                  defaultNamespace:
                    description: The namespace of objects that name none.
                    type: string
                  deleteCRDResources:
                    description: Lets pruning and uninstalling delete CustomResourceDefinitions, and with them all their instances.
                    type: boolean
                  deleteNamespace:
                    description: Deletes the release namespace on the target cluster when the bundle is removed.
                    type: boolean
                  diff:
                    description: What not to count as drift.
                    properties:
                      comparePatches:
                        description: Fields to leave out when objects are compared.
                        items:
                          properties:
                            apiVersion:
                              type: string
                            jsonPointers:
                              description: JSON Pointers to fields that may differ.
                              items:
                                type: string
                              type: array
                            kind:
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                            operations:
                              description: JSON Patch operations applied to both sides first.
                              items:
                                properties:
                                  op:
                                    description: A JSON Patch operation, or `ignore` to let the object be missing.
                                    type: string
                                  path:
                                    type: string
                                  value:
                                    type: string
                                type: object
                              type: array
                          type: object
                        type: array
                    type: object
                  downstreamResources:
                    description: Secrets and ConfigMaps to copy from the Bundle's namespace into the release namespace.
                    items:
                      properties:
                        kind:
                          description: Secret or ConfigMap.
                          type: string
                        name:
                          type: string
                      type: object
                    type: array
                  forceSyncGeneration:
                    description: Change this number to deploy again.
                    format: int64
                    type: integer
                  helm:
                    description: Options for the chart and for the release.
                    properties:
                      atomic:
                        description: Goes back to the last good revision if a deployment fails.
                        type: boolean
                      chart:
                        description: A folder, a chart's name in `repo`, or the URL of an archive, an OCI chart or a git repository.
                        type: string
                      disableDNS:
                        description: Keeps the chart's templates from looking up host names.
                        type: boolean
                      disableDependencyUpdate:
                        description: Does not download the chart's dependencies.
                        type: boolean
                      disablePreProcess:
                        description: Leaves `${ }` in values as it is.
                        type: boolean
                      force:
                        description: Deletes and recreates an object whose immutable field changed.
                        type: boolean
                      maxHistory:
                        description: How many release records are kept. 2 if unset.
                        format: int64
                        type: integer
                      releaseName:
                        description: The release's name. Derived from the Bundle's if unset.
                        maxLength: 53
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        type: string
                      repo:
                        description: A chart repository's URL, or a whole `oci://` reference.
                        type: string
                      skipSchemaValidation:
                        description: Does not check values against the chart's schema.
                        type: boolean
                      takeOwnership:
                        description: Adopts objects that exist already, whoever owns them.
                        type: boolean
                      templateValues:
                        additionalProperties:
                          type: string
                        description: Templates whose output, read as YAML, replaces the top-level value of the same name.
                        type: object
                      timeoutSeconds:
                        description: How long a hook or wave may take. If set, pruning and post hooks also wait for health.
                        format: int64
                        type: integer
                      values:
                        description: Values for the chart. `${ }` templates in them are filled in for each cluster.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      valuesFiles:
                        description: Files merged over `values`, in this order.
                        items:
                          type: string
                        type: array
                      valuesFrom:
                        description: Secrets and ConfigMaps on the target cluster that hold more values.
                        items:
                          properties:
                            configMapKeyRef:
                              description: A ConfigMap that holds values.
                              properties:
                                key:
                                  description: "`values.yaml` if unset."
                                  type: string
                                name:
                                  type: string
                                namespace:
                                  description: The release namespace if unset.
                                  type: string
                              type: object
                            secretKeyRef:
                              description: A Secret that holds values.
                              properties:
                                key:
                                  description: "`values.yaml` if unset."
                                  type: string
                                name:
                                  type: string
                                namespace:
                                  description: The release namespace if unset.
                                  type: string
                              type: object
                          type: object
                        type: array
                      version:
                        description: A version or a constraint. The newest stable version if unset.
                        type: string
                      waitForJobs:
                        description: Makes a wait for health include Jobs.
                        type: boolean
                    type: object
                  ignore:
                    description: What not to count against readiness.
                    properties:
                      conditions:
                        description: A condition that has all the fields of one entry is not read.
                        items:
                          additionalProperties:
                            type: string
                          type: object
                        type: array
                    type: object
                  keepResources:
                    description: Leaves the objects in place when the bundle is removed.
                    type: boolean
                  kustomize:
                    description: Options for kustomize.
                    properties:
                      dir:
                        description: The folder that holds kustomization.yaml, from the bundle's root.
                        type: string
                    type: object
                  namespace:
                    description: Forces every object into this namespace, and refuses cluster-scoped ones.
                    type: string
                  namespaceAnnotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the release namespace.
                    type: object
                  namespaceLabels:
                    additionalProperties:
                      type: string
                    description: Labels for the release namespace.
                    type: object
                  overwrites:
                    description: Fleet's note of objects that came from another bundle. Kept, but not needed for a hand-over.
                    items:
                      properties:
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      type: object
                    type: array
                  serviceAccount:
                    description: An account in the agent's namespace whose rights are used for everything that this bundle does.
                    type: string
                  yaml:
                    description: Options for plain manifests.
                    properties:
                      overlays:
                        description: Folders under `overlays/` whose files replace or patch the bundle's, in this order.
                        items:
                          type: string
                        type: array
                    type: object
                type: object
              paused:
                description: Nothing is deployed while this is set.
                type: boolean
              stagedDeploymentID:
                description: The ID that the rollout will promote.
                type: string
              stagedOptions:
                description: The options that the rollout will promote.
                properties:
                  allowEmpty:
                    description: Lets a bundle that had objects render to none, which prunes them all.
                    type: boolean
                  allowedTargetNamespaceSelector:
                    description: The release namespace must match this selector.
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
                  assertions:
                    description: Checks on live objects, made once everything is applied.
                    items:
                      properties:
                        apiVersion:
                          type: string
                        expression:
                          description: CEL over the live object, which is `self`. It must be true.
                          type: string
                        failOk:
                          description: Reports a failure but holds nothing up.
                          type: boolean
                        kind:
                          type: string
                        message:
                          description: What to report if it is false.
                          type: string
                        name:
                          description: What the status calls this check.
                          type: string
                        namespace:
                          description: The object's namespace. The release namespace if unset.
                          type: string
                        objectName:
                          description: The object to check. If unset, every object of this kind in the bundle.
                          type: string
                      type: object
                    type: array
                  correctDrift:
                    description: Whether changes made on the cluster are undone.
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
                  createNamespace:
                    description: Whether a missing release namespace is created. True if unset.
                    type: boolean
                  decryption:
                    description: Set by the controller if the bundle has encrypted files.
                    properties:
                      failure:
                        description: Why a target's values file could not be decrypted. Its clusters get nothing new.
                        properties:
                          message:
                            type: string
                          path:
                            type: string
                          reason:
                            type: string
                        type: object
                      secretName:
                        description: The Secret with the age keys that its manifests are decrypted with.
                        type: string
                      values:
                        description: JSON Pointers to the Helm values that were decrypted, so that they are never shown.
                        items:
                          type: string
                        type: array
                    type: object
                  defaultNamespace:
                    description: The namespace of objects that name none.
                    type: string
                  deleteCRDResources:
                    description: Lets pruning and uninstalling delete CustomResourceDefinitions, and with them all their instances.
                    type: boolean
                  deleteNamespace:
                    description: Deletes the release namespace on the target cluster when the bundle is removed.
                    type: boolean
                  diff:
                    description: What not to count as drift.
                    properties:
                      comparePatches:
                        description: Fields to leave out when objects are compared.
                        items:
                          properties:
                            apiVersion:
                              type: string
                            jsonPointers:
                              description: JSON Pointers to fields that may differ.
                              items:
                                type: string
                              type: array
                            kind:
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                            operations:
                              description: JSON Patch operations applied to both sides first.
                              items:
                                properties:
                                  op:
                                    description: A JSON Patch operation, or `ignore` to let the object be missing.
                                    type: string
                                  path:
                                    type: string
                                  value:
                                    type: string
                                type: object
                              type: array
                          type: object
                        type: array
                    type: object
                  downstreamResources:
                    description: Secrets and ConfigMaps to copy from the Bundle's namespace into the release namespace.
                    items:
                      properties:
                        kind:
                          description: Secret or ConfigMap.
                          type: string
                        name:
                          type: string
                      type: object
                    type: array
                  forceSyncGeneration:
                    description: Change this number to deploy again.
                    format: int64
                    type: integer
                  helm:
                    description: Options for the chart and for the release.
                    properties:
                      atomic:
                        description: Goes back to the last good revision if a deployment fails.
                        type: boolean
                      chart:
                        description: A folder, a chart's name in `repo`, or the URL of an archive, an OCI chart or a git repository.
                        type: string
                      disableDNS:
                        description: Keeps the chart's templates from looking up host names.
                        type: boolean
                      disableDependencyUpdate:
                        description: Does not download the chart's dependencies.
                        type: boolean
                      disablePreProcess:
                        description: Leaves `${ }` in values as it is.
                        type: boolean
                      force:
                        description: Deletes and recreates an object whose immutable field changed.
                        type: boolean
                      maxHistory:
                        description: How many release records are kept. 2 if unset.
                        format: int64
                        type: integer
                      releaseName:
                        description: The release's name. Derived from the Bundle's if unset.
                        maxLength: 53
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        type: string
                      repo:
                        description: A chart repository's URL, or a whole `oci://` reference.
                        type: string
                      skipSchemaValidation:
                        description: Does not check values against the chart's schema.
                        type: boolean
                      takeOwnership:
                        description: Adopts objects that exist already, whoever owns them.
                        type: boolean
                      templateValues:
                        additionalProperties:
                          type: string
                        description: Templates whose output, read as YAML, replaces the top-level value of the same name.
                        type: object
                      timeoutSeconds:
                        description: How long a hook or wave may take. If set, pruning and post hooks also wait for health.
                        format: int64
                        type: integer
                      values:
                        description: Values for the chart. `${ }` templates in them are filled in for each cluster.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      valuesFiles:
                        description: Files merged over `values`, in this order.
                        items:
                          type: string
                        type: array
                      valuesFrom:
                        description: Secrets and ConfigMaps on the target cluster that hold more values.
                        items:
                          properties:
                            configMapKeyRef:
                              description: A ConfigMap that holds values.
                              properties:
                                key:
                                  description: "`values.yaml` if unset."
                                  type: string
                                name:
                                  type: string
                                namespace:
                                  description: The release namespace if unset.
                                  type: string
                              type: object
                            secretKeyRef:
                              description: A Secret that holds values.
                              properties:
                                key:
                                  description: "`values.yaml` if unset."
                                  type: string
                                name:
                                  type: string
                                namespace:
                                  description: The release namespace if unset.
                                  type: string
                              type: object
                          type: object
                        type: array
                      version:
                        description: A version or a constraint. The newest stable version if unset.
                        type: string
                      waitForJobs:
                        description: Makes a wait for health include Jobs.
                        type: boolean
                    type: object
                  ignore:
                    description: What not to count against readiness.
                    properties:
                      conditions:
                        description: A condition that has all the fields of one entry is not read.
                        items:
                          additionalProperties:
                            type: string
                          type: object
                        type: array
                    type: object
                  keepResources:
                    description: Leaves the objects in place when the bundle is removed.
                    type: boolean
                  kustomize:
                    description: Options for kustomize.
                    properties:
                      dir:
                        description: The folder that holds kustomization.yaml, from the bundle's root.
                        type: string
                    type: object
                  namespace:
                    description: Forces every object into this namespace, and refuses cluster-scoped ones.
                    type: string
                  namespaceAnnotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the release namespace.
                    type: object
                  namespaceLabels:
                    additionalProperties:
                      type: string
                    description: Labels for the release namespace.
                    type: object
                  overwrites:
                    description: Fleet's note of objects that came from another bundle. Kept, but not needed for a hand-over.
                    items:
                      properties:
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      type: object
                    type: array
                  serviceAccount:
                    description: An account in the agent's namespace whose rights are used for everything that this bundle does.
                    type: string
                  yaml:
                    description: Options for plain manifests.
                    properties:
                      overlays:
                        description: Folders under `overlays/` whose files replace or patch the bundle's, in this order.
                        items:
                          type: string
                        type: array
                    type: object
                type: object
              valuesHash:
                description: The hash of the Secret that holds the values.
                type: string
              waitingForValues:
                description: Set by Fleet while the Secret that holds the values is lost.
                type: boolean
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
              appliedDeploymentID:
                description: The ID that was last applied in full.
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
              display:
                description: Text for the Rancher UI and `kubectl get`.
                properties:
                  deployed:
                    type: string
                  monitored:
                    type: string
                  state:
                    type: string
                type: object
              downstreamResourcesGeneration:
                description: The `downstreamResourcesGeneration` that was last applied.
                format: int64
                type: integer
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
              incompleteState:
                description: One of the lists here was cut short.
                type: boolean
              intent:
                description: What this deployment wants, for the others on its cluster and for the controller.
                properties:
                  count:
                    description: How many objects were rendered.
                    format: int64
                    type: integer
                  deploymentID:
                    description: The ID that was rendered, or that could not be.
                    type: string
                  heirs:
                    additionalProperties:
                      type: string
                    description: The bundles that have yet to take over an object, each with a hash of what it was then known to want.
                    type: object
                  held:
                    description: The first hundred objects whose deletion is held, as `Kind namespace/name`.
                    items:
                      type: string
                    type: array
                  heldCount:
                    description: How many there are, listed or not.
                    format: int64
                    type: integer
                  leaving:
                    description: The value of the annotation `plimsoll.dev/leaving` that has been acted on.
                    type: string
                  needsClearance:
                    description: There is something to delete, which needs the controller's clearance.
                    type: boolean
                  objects:
                    description: Short hashes of the objects that were last known to be wanted, sorted and joined.
                    type: string
                  uninstall:
                    description: "How far that has come: Begun, Emptied or Done."
                    type: string
                  unknown:
                    description: Why it is not known what that ID wants, if it is not.
                    type: string
                type: object
              modifiedStatus:
                description: The first ten objects that have drifted.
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
              nonModified:
                description: No object has drifted.
                type: boolean
              nonReadyStatus:
                description: The first ten objects that are not healthy.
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
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              pruned:
                description: What was last pruned or uninstalled, for the event on the source.
                properties:
                  objects:
                    description: The first ten of the latest, as `Kind namespace/name`.
                    items:
                      type: string
                    type: array
                  total:
                    description: How many there have ever been.
                    format: int64
                    type: integer
                  version:
                    description: The commit or chart version that dropped them.
                    type: string
                type: object
              ready:
                description: Every object is healthy.
                type: boolean
              release:
                description: The release record, as namespace/name:revision.
                type: string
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
                description: The deployed objects.
                items:
                  properties:
                    apiVersion:
                      type: string
                    createdAt:
                      format: date-time
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                  type: object
                type: array
              steps:
                description: The deployment's steps, in order.
                items:
                  properties:
                    message:
                      type: string
                    name:
                      type: string
                    outcome:
                      description: Pending, Running, Succeeded, Failed, Tolerated or Skipped.
                      type: string
                    reason:
                      type: string
                  type: object
                type: array
              syncGeneration:
                description: The `forceSyncGeneration` that was last applied.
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
