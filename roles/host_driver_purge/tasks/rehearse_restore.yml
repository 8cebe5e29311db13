---
- name: Rehearse the restore
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: rehearse_restore
    allow_removal: "{{ host_driver_purge_allow_removal }}"
  register: _host_driver_purge_way_back

- name: Record the rehearsal of the restore
  ansible.builtin.set_fact:
    host_driver_purge_restore_rehearsal:
      exists: "{{ _host_driver_purge_way_back.exists }}"
      components: "{{ _host_driver_purge_way_back.components | default([]) }}"
      packages: "{{ _host_driver_purge_way_back.packages }}"
      problems: "{{ _host_driver_purge_way_back.problems }}"
