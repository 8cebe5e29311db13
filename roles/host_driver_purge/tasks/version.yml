---
- name: Refuse to move without a version
  ansible.builtin.fail:
    msg: Set host_driver_purge_target_version to a full driver version, such as "580.105.08".
  when: host_driver_purge_target_version | string | length == 0

- name: Move driver and Fabric Manager to the target version
  ansible.builtin.import_tasks: repair.yml
  vars:
    _host_driver_purge_version: "{{ host_driver_purge_target_version }}"
