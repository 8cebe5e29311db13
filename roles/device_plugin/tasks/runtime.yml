---
- name: Make sure that the node is still drained
  ansible.builtin.include_tasks: "{{ _gpu_guard }}"

- name: Install the toolkit
  gpuops.nvidia.nvidia_container_toolkit:
    version: "{{ device_plugin_toolkit_version | default('', true) }}"

- name: Make sure that the node is still drained
  ansible.builtin.include_tasks: "{{ _gpu_guard }}"

- name: Make it the default runtime
  gpuops.nvidia.container_runtime:
    state: default
