apiVersion: v2
name: plimsoll-agent
description: The Plimsoll agent, which deploys to a cluster that the controller cannot reach
version: 0.1.0
appVersion: 0.1.0
annotations:
  licenses: Apache-2.0
