---
- name: Reboot
  gpuops.nvidia.host_reboot:
    boot_id: "{{ ansible_facts._gpu_boot_id }}"
    timeout: "{{ host_driver_purge_reboot_timeout | default(3600) }}"

- name: Prove that the host driver works
  gpuops.nvidia.nvidia_driver_repair:
    operation: verify
    verify_timeout: "{{ host_driver_purge_verify_timeout | default(omit) }}"

- name: See what the cure has left
  ansible.builtin.import_tasks: reread.yml
