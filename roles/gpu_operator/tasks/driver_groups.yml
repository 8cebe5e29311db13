---
- name: Give each group its driver, and see the nodes serve
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu
    tasks_from: run
  vars:
    _gpu_operation: driver_groups
