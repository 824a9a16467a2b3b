apiVersion: v2
name: plimsoll
description: The Plimsoll controller, a GitOps reconciler that speaks Rancher Fleet's API
version: 0.1.0
appVersion: 0.1.0
annotations:
  licenses: Apache-2.0
