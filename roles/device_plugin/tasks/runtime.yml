---
- name: Install the toolkit
  gpuops.nvidia.nvidia_container_toolkit:
    version: "{{ device_plugin_toolkit_version | default('', true) }}"

- name: Give the runtime its handler, as the default unless a RuntimeClass names it
  gpuops.nvidia.container_runtime:
    state: "{{ _device_plugin_runtime_state }}"
  when: _device_plugin_runtime_state is truthy
