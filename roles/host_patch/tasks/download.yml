---
- name: Download the updates, try the driver's build, and save what they replace
  gpuops.nvidia.nvidia_host_patch:
    operation: download
    scope: "{{ _host_patch_request.scope }}"
    packages: "{{ _host_patch_request.packages }}"
    version: "{{ _host_patch_request.version }}"
    kernel: "{{ _host_patch_request.kernel }}"
    allow_stale_lists: "{{ 'package-lists-stale' in gpu_waive | default([], true) }}"
    allow_removal: "{{ host_driver_purge_allow_removal | default(omit) }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout | default(omit) }}"
    verify_timeout: "{{ host_driver_purge_verify_timeout | default(omit) }}"
