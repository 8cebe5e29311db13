---
- name: Upgrade the nodes in turn
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu
    tasks_from: run
  vars:
    _gpu_operation: upgrade_driver
