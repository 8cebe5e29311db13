---
# AWX calls a workflow successful once a failure path has run without error.
- name: Keep a failed workflow failed
  hosts: localhost
  gather_facts: false
  become: false
  tasks:
    - name: Fail
      ansible.builtin.fail:
        msg: An earlier job of this workflow failed. Read its output, and that of diagnose.
