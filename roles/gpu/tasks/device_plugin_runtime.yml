---
- name: Install the toolkit as the default runtime
  ansible.builtin.import_role:
    name: gpuops.nvidia.device_plugin
    tasks_from: runtime
