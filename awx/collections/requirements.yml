---
collections:
  - name: https://github.com/gpuops/ansible-collection-nvidia.git
    type: git
    version: main  # pin a tag or a commit
