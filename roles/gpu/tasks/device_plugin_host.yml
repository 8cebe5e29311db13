---
- name: Give the host its first driver
  when: _gpu_work.version is truthy
  block:
    - name: Install the driver, and reboot
      ansible.builtin.import_role:
        name: gpuops.nvidia.host_driver_purge
        tasks_from: version
      vars:
        host_driver_purge_target_version: "{{ _gpu_work.version }}"
        _host_driver_purge_install_as: "{{ _gpu_work.module_type }}"

    - name: Keep unattended-upgrades off it
      ansible.builtin.import_role:
        name: gpuops.nvidia.unattended_upgrades

    - name: Read the host as it is now
      gpuops.nvidia.nvidia_driver_facts:
      register: _gpu_reread

- name: Install the toolkit, and tell the runtime of it
  ansible.builtin.import_role:
    name: gpuops.nvidia.device_plugin
    tasks_from: runtime
  vars:
    _device_plugin_runtime_state: "{{ _gpu_work.runtime }}"
