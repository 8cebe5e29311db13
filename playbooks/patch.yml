---
- name: Bring kernel and security updates onto the nodes in turn
  ansible.builtin.import_playbook: _run.yml
  vars:
    _gpu_operation: patch
