---
- name: Install the updates
  gpuops.nvidia.nvidia_host_patch:
    operation: install
    scope: "{{ _host_patch_request.scope }}"
    packages: "{{ _host_patch_request.packages }}"
    version: "{{ _host_patch_request.version }}"
    kernel: "{{ _host_patch_request.kernel }}"
    allow_stale_lists: "{{ 'package-lists-stale' in gpu_waive | default([], true) }}"
    allow_removal: "{{ host_driver_purge_allow_removal | default(omit) }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout | default(omit) }}"
    allow_host_processes: "{{ gpu_allow_host_processes | default(omit) }}"
    boot_id: "{{ _host_patch_boot_id | default(omit) }}"
  register: host_patch_result

- name: Boot and prove the patched host
  ansible.builtin.import_tasks: boot.yml
  vars:
    _host_patch_step: "{{ host_patch_result }}"
