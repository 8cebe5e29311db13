---
- name: Take the patch back
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_patch
    tasks_from: go_back

- name: See how the host has come back
  ansible.builtin.import_tasks: reread.yml
