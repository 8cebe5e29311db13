---
- name: Save the host driver
  gpuops.nvidia.gpu_operator_migrate:
    phase: saved
