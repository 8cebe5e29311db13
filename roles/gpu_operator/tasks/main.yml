---
- name: Deploy the operator, and see the nodes serve
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu
    tasks_from: run
  vars:
    _gpu_operation: install
