---
- name: See that the way back still holds, and keep it so
  gpuops.nvidia.gpu_operator_migrate:
    phase: drained

- name: Clean the host
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge

- name: Prove that the host is clean
  gpuops.nvidia.gpu_operator_migrate:
    phase: cleaned

- name: Lift the fence, and reboot once more if that is due
  gpuops.nvidia.gpu_operator_migrate:
    phase: handed-over
