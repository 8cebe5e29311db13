---
- name: Save the host driver
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: save
    components: "{{ host_driver_purge_components }}"
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    refresh: "{{ host_driver_purge_refresh_snapshot }}"
    pause_kernel_upgrades: "{{ _host_driver_purge_pause | default(true) }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout }}"
  register: host_driver_purge_saved
