---
- name: Rehearse the snapshot, the purge and the reset of the container runtime
  gpuops.nvidia.host_rehearsal:
    change: purge
  register: _host_driver_purge_rehearsed

- name: Record the rehearsal
  ansible.builtin.set_fact:
    host_driver_purge_rehearsal: "{{ _host_driver_purge_rehearsed.rehearsal }}"
