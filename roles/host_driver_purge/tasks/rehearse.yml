---
- name: Rehearse the snapshot and the purge
  gpuops.nvidia.nvidia_driver_purge:
    operation: rehearse
    components: "{{ host_driver_purge_components }}"
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    release_holds: "{{ host_driver_purge_release_holds }}"
  register: _host_driver_purge_packages

- name: Rehearse the reset of the container runtime
  gpuops.nvidia.container_runtime:
    state: absent
    default_handler: "{{ host_driver_purge_default_handler or omit }}"
  check_mode: true
  diff: false
  changed_when: false
  when: _host_driver_purge_packages.reset_runtime
  register: _host_driver_purge_runtime

- name: Record the rehearsal
  ansible.builtin.set_fact:
    host_driver_purge_rehearsal:
      components: "{{ host_driver_purge_components }}"
      packages: "{{ _host_driver_purge_packages.packages }}"
      runfile: "{{ _host_driver_purge_packages.runfile }}"
      left_alone: "{{ _host_driver_purge_packages.left_alone }}"
      config_changes: "{{ _host_driver_purge_runtime.changes | default([]) }}"
      problems: "{{ _host_driver_purge_packages.problems + _host_driver_purge_runtime.problems | default([]) }}"
