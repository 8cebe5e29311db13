---
- name: Take the patch back
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_patch
    tasks_from: go_back

- name: Split the GPUs as they were
  ansible.builtin.import_tasks: split_gpus.yml
