---
- name: Install the device plugin
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu
    tasks_from: run
  vars:
    _gpu_operation: device_plugin
