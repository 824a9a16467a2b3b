apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bundlenamespacemappings.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: BundleNamespaceMapping
    listKind: BundleNamespaceMappingList
    plural: bundlenamespacemappings
    singular: bundlenamespacemapping
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Lets Bundles in this namespace target clusters in others.
        properties:
          apiVersion:
            type: string
          bundleSelector:
            description: The Bundles that may do so. None if unset.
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
          kind:
            type: string
          metadata:
            type: object
          namespaceSelector:
            description: The namespaces whose clusters they may target. None if unset.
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
    served: true
    storage: true
    subresources: {}
