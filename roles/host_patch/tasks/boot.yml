---
- name: Reboot
  gpuops.nvidia.host_reboot:
    boot_id: "{{ _host_patch_step.boot_id }}"
    timeout: "{{ host_driver_purge_reboot_timeout | default(omit) }}"
  when: _host_patch_step.reboot_required

- name: Prove the kernel and the host's driver
  gpuops.nvidia.nvidia_host_patch:
    operation: verify
    verify_timeout: "{{ host_driver_purge_verify_timeout | default(omit) }}"
  register: host_patch_verified
