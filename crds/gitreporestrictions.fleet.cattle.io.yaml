apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gitreporestrictions.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: GitRepoRestriction
    listKind: GitRepoRestrictionList
    plural: gitreporestrictions
    singular: gitreporestriction
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".defaultServiceAccount"
      name: Default-ServiceAccount
      type: string
    - jsonPath: ".allowedServiceAccounts"
      name: Allowed-ServiceAccounts
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Limits and defaults for the GitRepos in its namespace. Policy is its successor.
        properties:
          allowedClientSecretNames:
            description: The only Secrets that may be named for git. Any if empty.
            items:
              type: string
            type: array
          allowedRepoPatterns:
            description: Regular expressions, one of which must match somewhere in the URL. Any URL if empty.
            items:
              type: string
            type: array
          allowedServiceAccounts:
            description: The only service accounts that may be named. Any if empty.
            items:
              type: string
            type: array
          allowedTargetNamespaceSelector:
            description: If set, `targetNamespace` must be set, and have matching labels on the target cluster.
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
          allowedTargetNamespaces:
            description: If set, `targetNamespace` must be one of these.
            items:
              type: string
            type: array
          apiVersion:
            type: string
          defaultClientSecretName:
            description: Used where a GitRepo names no Secret for git.
            type: string
          defaultServiceAccount:
            description: Used where a GitRepo names no service account.
            type: string
          kind:
            type: string
          metadata:
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
