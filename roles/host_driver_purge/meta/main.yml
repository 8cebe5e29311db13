---
galaxy_info:
  author: gpuops.nvidia contributors
  description: Removes the host NVIDIA driver and container toolkit, with a way back
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [all]
    - name: Ubuntu
      versions: [all]
dependencies: []
