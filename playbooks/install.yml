---
- name: Install the GPU Operator, or change its release
  ansible.builtin.import_playbook: _run.yml
  vars:
    _gpu_operation: install
