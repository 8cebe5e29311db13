---
- name: Rehearse the snapshot and the purge
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: rehearse
  vars:
    host_driver_purge_components: "{{ _gpu_resolved.components }}"

- name: Note the rehearsal
  ansible.builtin.set_fact:
    _gpu_host: "{{ _gpu_host | combine({'rehearsal': host_driver_purge_rehearsal}) }}"
