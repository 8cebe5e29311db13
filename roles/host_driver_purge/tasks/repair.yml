---
- name: Move or rebuild the driver, and rebuild the initramfs
  gpuops.nvidia.nvidia_driver_repair:
    version: "{{ _host_driver_purge_version }}"
    install_as: "{{ _host_driver_purge_install_as | default(omit) }}"
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    release_holds: "{{ host_driver_purge_release_holds }}"
    require_drained: "{{ host_driver_purge_require_drained }}"
    allow_host_processes: "{{ _host_driver_purge_input.turn.allow_host_processes | default(host_driver_purge_allow_host_processes) }}"
    boot_id: "{{ _host_driver_purge_input.turn.boot_id | default(host_driver_purge_boot_id) }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout }}"
  register: host_driver_purge_repaired

- name: Reboot
  gpuops.nvidia.host_reboot:
    boot_id: "{{ host_driver_purge_repaired.boot_id }}"
    timeout: "{{ host_driver_purge_reboot_timeout }}"
  when: host_driver_purge_repaired.reboot_required

- name: Prove that the host driver works
  gpuops.nvidia.nvidia_driver_repair:
    operation: verify
    version: "{{ _host_driver_purge_version }}"
    verify_timeout: "{{ host_driver_purge_verify_timeout }}"
