---
- name: Download the new version
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: download
  vars:
    host_driver_purge_target_version: "{{ _gpu_work.version }}"

- name: Secure the way back
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: save
  vars:
    host_driver_purge_components: [driver]
    host_driver_purge_refresh_snapshot: true
    _host_driver_purge_pause: false
