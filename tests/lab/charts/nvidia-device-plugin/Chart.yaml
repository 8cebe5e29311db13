apiVersion: v2
name: nvidia-device-plugin
description: A stand-in for tests
version: 0.17.1
appVersion: 0.17.1
dependencies:
  - {name: node-feature-discovery, alias: nfd, version: 0.18.3, condition: "nfd.enabled,gfd.enabled"}
