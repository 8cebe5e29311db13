---
- name: Cure the nodes, or change their driver version
  ansible.builtin.import_playbook: _run.yml
  vars:
    _gpu_operation: repair
