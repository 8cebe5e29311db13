---
# migrate succeeds when it stops at gpu_stop_after, or when the inventory lacks a GPU node. The workflow must not.
- name: Require that every node is migrated or set aside
  hosts: localhost
  gather_facts: false
  become: false
  tasks:
    - name: Read what the last migrate has left
      ansible.builtin.assert:
        that: gpu_migrate_result.remaining | length == 0
        fail_msg: >-
          Not migrated yet: {{ gpu_migrate_result.remaining | join(', ') }}. Launch the workflow again. A node that
          the inventory lacks belongs there, or in gpu_skip_nodes.
        quiet: true
