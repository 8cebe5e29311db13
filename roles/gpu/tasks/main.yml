---
- name: Read the hosts
  ansible.builtin.import_tasks: read_hosts.yml

- name: Verify the nodes and run the user's own checks
  ansible.builtin.import_tasks: verify.yml
