---
- name: Prove that the kubelet still starts a plain pod
  gpuops.nvidia.gpu_operator_migrate:
    phase: runtime-proven
