---
- name: Fetch and try the updates
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_patch
    tasks_from: download
  vars:
    _host_patch_planned: "{{ _gpu_work.request }}"
