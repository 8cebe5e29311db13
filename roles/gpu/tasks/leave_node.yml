---
- name: Let the earlier plugin back, prove the GPUs, and restore the cordon
  gpuops.nvidia.gpu_operator_migrate:
    phase: pending

- name: Remove the snapshot, which has done its job
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: discard
