apiVersion: v2
name: gpu-operator
description: A stand-in for tests
version: v26.3.3
appVersion: v26.3.3
dependencies:
  - {name: node-feature-discovery, version: 0.18.3, condition: nfd.enabled}
