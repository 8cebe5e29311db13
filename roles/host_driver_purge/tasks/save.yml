---
- name: Save the host driver and pause unattended kernel upgrades
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: save
    components: "{{ host_driver_purge_components }}"
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    refresh: "{{ host_driver_purge_refresh_snapshot }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout }}"
  register: host_driver_purge_saved
