---
- name: Rehearse the repair
  gpuops.nvidia.nvidia_driver_repair:
    operation: rehearse
    version: "{{ host_driver_purge_target_version }}"
    install_as: "{{ _host_driver_purge_install_as | default(omit) }}"
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    release_holds: "{{ host_driver_purge_release_holds }}"
  register: _host_driver_purge_repair

- name: Record the rehearsal of the repair
  ansible.builtin.set_fact:
    host_driver_purge_repair_rehearsal:
      needed: "{{ _host_driver_purge_repair.reboot_required }}"
      install: "{{ _host_driver_purge_repair.install }}"
      remove: "{{ _host_driver_purge_repair.remove }}"
      problems: "{{ _host_driver_purge_repair.problems }}"
