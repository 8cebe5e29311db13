---
galaxy_info:
  author: gpuops.nvidia contributors
  description: Upgrades a GPU host's packages, and boots a new kernel only if the NVIDIA driver will work on it
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [all]
    - name: Ubuntu
      versions: [all]
dependencies: []
