---
- name: Give up the work whose snapshot is lost
  ansible.builtin.import_tasks: discard_snapshot.yml

- name: Reboot, and prove the driver
  ansible.builtin.import_tasks: repair_reboot.yml
