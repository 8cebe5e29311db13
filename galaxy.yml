---
namespace: gpuops
name: nvidia
version: 0.1.0
readme: README.md
authors:
  - The gpuops.nvidia contributors
description: Protect, diagnose and migrate NVIDIA GPU drivers on Kubernetes nodes, one node at a time.
license:
  - GPL-3.0-or-later
tags: [infrastructure, linux, kubernetes, nvidia, gpu]
repository: https://git.example.com/gpuops.nvidia  # Galaxy needs one: set it before you publish
dependencies: {}
build_ignore:
  - ".*"
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - molecule
  - pyproject.toml
  - reports
  - requirements-dev.txt
  - tests
  - tools
