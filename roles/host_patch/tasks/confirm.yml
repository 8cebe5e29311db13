---
- name: Make the running kernel the default
  gpuops.nvidia.nvidia_host_patch:
    operation: confirm
