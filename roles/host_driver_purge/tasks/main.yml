---
- name: Check the input
  ansible.builtin.import_tasks: check_input.yml

- name: Purge, unless a migration has no such work for this host
  ansible.builtin.import_tasks: purge.yml
  when: _host_driver_purge_input.turn.purges | default(true)
