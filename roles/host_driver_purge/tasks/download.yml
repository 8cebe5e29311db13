---
- name: Download the target version, and leave the driver as it is
  gpuops.nvidia.nvidia_driver_repair:
    operation: download
    version: "{{ host_driver_purge_target_version }}"
    install_as: "{{ _host_driver_purge_install_as | default(omit) }}"
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    release_holds: "{{ host_driver_purge_release_holds }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout }}"
