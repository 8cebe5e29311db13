---
- name: Return the nodes to their host drivers
  ansible.builtin.import_playbook: _run.yml
  vars:
    _gpu_operation: rollback
