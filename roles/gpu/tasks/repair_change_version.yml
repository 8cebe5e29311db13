---
- name: Move the driver and Fabric Manager, and reboot
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: version
  vars:
    host_driver_purge_target_version: "{{ _gpu_step.version }}"

- name: Put the node back in service
  ansible.builtin.import_tasks: repair_serve.yml
