# Leave the CRDs in place when this chart is uninstalled. Deleting a CRD deletes every object of its kind.
keep: true
