---
- name: Install the toolkit
  gpuops.nvidia.nvidia_container_toolkit:
    version: "{{ device_plugin_toolkit_version | default('', true) }}"

- name: Make it the default runtime
  gpuops.nvidia.container_runtime:
    state: default
