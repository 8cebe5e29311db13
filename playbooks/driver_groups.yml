---
- name: Give each group of nodes its own driver
  ansible.builtin.import_playbook: _run.yml
  vars:
    _gpu_operation: driver_groups
