---
- name: Rehearse
  check_mode: true
  diff: false
  block:
    - name: Rehearse the toolkit
      gpuops.nvidia.nvidia_container_toolkit:
        version: "{{ device_plugin_toolkit_version | default('', true) }}"
      changed_when: false
      register: _device_plugin_toolkit

    - name: Rehearse the default runtime
      gpuops.nvidia.container_runtime:
        state: default
      changed_when: false
      register: _device_plugin_runtime

- name: Record the rehearsal
  ansible.builtin.set_fact:
    _device_plugin_rehearsal:
      toolkit_needed: "{{ _device_plugin_toolkit.needed }}"
      toolkit_offered: "{{ _device_plugin_toolkit.offered }}"
      problems: "{{ _device_plugin_toolkit.problems + _device_plugin_runtime.problems }}"
