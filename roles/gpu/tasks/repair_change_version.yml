---
- name: See that the way back still holds, and keep it so
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: save
  vars:
    host_driver_purge_components: [driver]
    host_driver_purge_refresh_snapshot: true
  when: _gpu_work.whole

- name: Move the driver and Fabric Manager, and reboot
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: version
  vars:
    host_driver_purge_target_version: "{{ _gpu_work.version }}"

- name: See what the cure has left
  ansible.builtin.import_tasks: reread.yml
