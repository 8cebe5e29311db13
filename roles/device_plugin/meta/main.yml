---
galaxy_info:
  author: gpuops.nvidia contributors
  description: Installs the container toolkit and the standalone NVIDIA device plugin
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [all]
    - name: Ubuntu
      versions: [all]
dependencies: []
