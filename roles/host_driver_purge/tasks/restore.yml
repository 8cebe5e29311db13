---
- name: Check the input
  ansible.builtin.import_tasks: check_input.yml

- name: Restore packages, marks and settings, and rebuild the initramfs
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: restore
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    boot_id: "{{ _host_driver_purge_input.turn.boot_id | default(host_driver_purge_boot_id) }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout }}"
  register: host_driver_purge_restored

- name: Bring the saved state into force
  vars:
    _host_driver_purge_reboot: "{{ host_driver_purge_restored.reboot_required or host_driver_purge_force_reboot | bool }}"
  block:
    - name: Restore NVIDIA's entries in the container runtime
      gpuops.nvidia.container_runtime:
        state: restored
        saved_dir: "{{ host_driver_purge_restored.saved_dir }}"
        restart: "{{ not _host_driver_purge_reboot }}"

    - name: Reboot
      gpuops.nvidia.host_reboot:
        boot_id: "{{ host_driver_purge_restored.boot_id }}"
        timeout: "{{ host_driver_purge_reboot_timeout }}"
      when: _host_driver_purge_reboot

- name: Prove that the host driver works
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: verify
    verify_timeout: "{{ host_driver_purge_verify_timeout }}"
