---
- name: Check the input
  ansible.builtin.import_tasks: check_input.yml

- name: Refuse to move without a version
  ansible.builtin.fail:
    msg: Set host_driver_purge_target_version to a full driver version, such as "580.105.08".
  when: host_driver_purge_target_version | string | length == 0

- name: Secure the way back, which a run has done already
  when: _host_driver_purge_input.turn.boot_id is undefined and host_driver_purge_snapshot | bool
  block:
    - name: See whether the driver would move
      ansible.builtin.import_tasks: rehearse_repair.yml

    - name: Save the driver as it is now
      ansible.builtin.import_tasks: save.yml
      vars:
        host_driver_purge_components: [driver]
        host_driver_purge_refresh_snapshot: true
      when: host_driver_purge_repair_rehearsal.install is truthy and host_driver_purge_repair_rehearsal.problems is falsy

- name: Move driver and Fabric Manager to the target version
  ansible.builtin.import_tasks: repair.yml
  vars:
    _host_driver_purge_version: "{{ host_driver_purge_target_version }}"
