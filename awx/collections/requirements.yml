---
collections:
  - name: https://git.example.com/gpuops.nvidia.git  # put the URL of your clone here
    type: git
    version: main  # pin a tag or a commit
