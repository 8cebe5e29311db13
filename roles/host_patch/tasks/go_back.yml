---
- name: Take kernel, driver and toolkit back
  gpuops.nvidia.nvidia_host_patch:
    operation: revert
    allow_removal: "{{ host_driver_purge_allow_removal | default(omit) }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout | default(omit) }}"
  register: _host_patch_reverted

- name: Boot and prove the host as it was
  ansible.builtin.import_tasks: boot.yml
  vars:
    _host_patch_step: "{{ _host_patch_reverted }}"
