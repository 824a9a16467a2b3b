apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policies.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: Policy
    listKind: PolicyList
    plural: policies
    singular: policy
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Limits and defaults for the GitRepos, HelmOps and Bundles in its namespace.
        properties:
          allowNamespaceCreation:
            description: "With `requireServiceAccount`: still lets a deployment create its namespace."
            type: boolean
          allowedServiceAccounts:
            description: The only service accounts that may be named. Any if empty.
            items:
              type: string
            type: array
          apiVersion:
            type: string
          gitRepo:
            description: What holds for GitRepos.
            properties:
              allowedClientSecretNames:
                description: The only Secrets that may be named for git. Any if empty.
                items:
                  type: string
                type: array
              allowedRepoPatterns:
                description: Regular expressions, one of which must match the whole URL. Any URL if empty.
                items:
                  type: string
                type: array
              allowedVerifySecretNames:
                description: The only Secrets of trusted keys that may be named. Any if empty.
                items:
                  type: string
                type: array
              defaultClientSecretName:
                description: Used where a GitRepo names no Secret for git.
                type: string
              defaultServiceAccount:
                description: Used where a GitRepo names no service account.
                type: string
              defaultVerifySecretName:
                description: Used where a GitRepo names no Secret of trusted keys, so that its commits have to be signed.
                type: string
              requireVerify:
                description: Refuses a GitRepo that would deploy commits without checking their signatures.
                type: boolean
            type: object
          helmOp:
            description: What holds for HelmOps.
            properties:
              allowedChartPatterns:
                description: Regular expressions, one of which must match the whole of `helm.chart`. Any if empty.
                items:
                  type: string
                type: array
              allowedHelmRepoPatterns:
                description: Regular expressions, one of which must match the whole of `helm.repo`. Any if empty.
                items:
                  type: string
                type: array
              allowedHelmSecretNames:
                description: The only Secrets that may be named. Any if empty.
                items:
                  type: string
                type: array
              defaultHelmSecretName:
                description: Used where a HelmOp names no Secret.
                type: string
              defaultServiceAccount:
                description: Used where a HelmOp names no service account.
                type: string
            type: object
          kind:
            type: string
          metadata:
            type: object
          requireServiceAccount:
            description: Refuses anything that would deploy without a service account.
            type: boolean
        type: object
    served: true
    storage: true
    subresources: {}
