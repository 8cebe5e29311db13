---
- name: Restore the host
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: restore

- name: See what the cure has left
  ansible.builtin.import_tasks: reread.yml
