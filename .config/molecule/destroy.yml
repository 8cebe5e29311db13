---
- name: Destroy
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Remove the lab
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, down]
        chdir: "{{ playbook_dir }}/../../tests"
      changed_when: true
