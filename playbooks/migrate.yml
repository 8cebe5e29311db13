---
- name: Hand the nodes to the GPU Operator
  ansible.builtin.import_playbook: _run.yml
  vars:
    _gpu_operation: migrate
