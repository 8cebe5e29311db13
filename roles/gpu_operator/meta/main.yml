---
galaxy_info:
  author: gpuops.nvidia contributors
  description: Install the GPU Operator, and change it one node at a time
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [all]
    - name: Ubuntu
      versions: [all]
dependencies: []
