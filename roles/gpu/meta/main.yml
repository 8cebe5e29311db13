---
galaxy_info:
  author: gpuops.nvidia contributors
  description: The steps and variables that the collection's playbooks share
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [all]
    - name: Ubuntu
      versions: [all]
dependencies: []
