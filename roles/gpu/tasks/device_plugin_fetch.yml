---
- name: Fetch the toolkit
  ansible.builtin.import_role:
    name: gpuops.nvidia.device_plugin
    tasks_from: fetch
  vars:
    _device_plugin_toolkit_offered: "{{ _gpu_work.toolkit_offered }}"

- name: Download the first driver, and try to build it
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: download
  vars:
    host_driver_purge_target_version: "{{ _gpu_work.version }}"
    _host_driver_purge_install_as: "{{ _gpu_work.module_type }}"
  when: _gpu_work.version is truthy
