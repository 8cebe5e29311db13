---
- name: Secure the way back
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: save
  vars:
    host_driver_purge_components: "{{ _gpu_components }}"
    host_driver_purge_refresh_snapshot: "{{ _gpu_work.untouched }}"
    _host_driver_purge_pause: false
