apiVersion: v2
name: node-feature-discovery
description: A stand-in for tests
version: 0.18.3
appVersion: v0.18.3
