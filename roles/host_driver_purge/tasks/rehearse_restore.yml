---
- name: Rehearse the restore
  gpuops.nvidia.host_rehearsal:
    change: restore
  register: _host_driver_purge_rehearsed

- name: Record the rehearsal of the restore
  ansible.builtin.set_fact:
    host_driver_purge_restore_rehearsal: "{{ _host_driver_purge_rehearsed.rehearsal }}"
