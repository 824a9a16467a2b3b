apiVersion: v2
name: plimsoll-crd
description: The custom resource definitions of Plimsoll, a superset of Rancher Fleet's
version: 0.1.0
appVersion: 0.1.0
annotations:
  licenses: Apache-2.0
