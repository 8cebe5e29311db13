---
- name: Rehearse the repair
  gpuops.nvidia.host_rehearsal:
    change: repair
  register: _host_driver_purge_rehearsed

- name: Record the rehearsal of the repair
  ansible.builtin.set_fact:
    host_driver_purge_repair_rehearsal: "{{ _host_driver_purge_rehearsed.rehearsal }}"
