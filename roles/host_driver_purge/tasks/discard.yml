---
- name: Discard the snapshot and let unattended kernel upgrades resume
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: discard
