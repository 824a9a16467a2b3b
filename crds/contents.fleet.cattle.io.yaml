apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: contents.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: Content
    listKind: ContentList
    plural: contents
    singular: content
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Bundle's files, stored once for all its clusters and named by their hash.
        properties:
          apiVersion:
            type: string
          content:
            description: The files as JSON, compressed with gzip.
            format: byte
            type: string
          kind:
            type: string
          metadata:
            type: object
          sha256sum:
            description: The SHA-256 of that JSON.
            type: string
          status:
            description: What was last observed.
            properties:
              referenceCount:
                description: Kept for Fleet. References are counted from the BundleDeployments themselves.
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
