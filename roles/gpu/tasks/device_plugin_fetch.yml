---
- name: Fetch the toolkit
  ansible.builtin.import_role:
    name: gpuops.nvidia.device_plugin
    tasks_from: fetch
