---
- name: Restore the host
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: restore

- name: Put the node back in service
  ansible.builtin.import_tasks: repair_serve.yml
  vars:
    _gpu_cure_undone: true

- name: Remove the snapshot, which has done its job
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: discard
