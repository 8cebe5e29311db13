---
- name: Move the operator's nodes to another driver version
  ansible.builtin.import_playbook: _run.yml
  vars:
    _gpu_operation: upgrade_driver
