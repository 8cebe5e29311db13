---
- name: Remove the snapshot, which has done its job
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: discard
