---
- name: Rehearse the restore
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: rehearse_restore

- name: Note the rehearsal
  ansible.builtin.set_fact:
    _gpu_host: "{{ _gpu_host | combine({'rehearsal': host_driver_purge_restore_rehearsal}) }}"
