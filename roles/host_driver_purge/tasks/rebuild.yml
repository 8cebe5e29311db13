---
- name: Check the input
  ansible.builtin.import_tasks: check_input.yml

- name: Rebuild the installed version
  ansible.builtin.import_tasks: repair.yml
  vars:
    _host_driver_purge_version: ""
