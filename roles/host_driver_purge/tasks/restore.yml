---
- name: Check the input
  ansible.builtin.import_tasks: check_input.yml

- name: Make sure that the node is still drained
  ansible.builtin.include_tasks: "{{ _gpu_guard }}"
  when: _gpu_guard is defined

- name: Restore packages, marks and settings, and rebuild the initramfs
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: restore
    allow_removal: "{{ host_driver_purge_allow_removal }}"
    boot_id: "{{ host_driver_purge_boot_id }}"
    lock_timeout: "{{ host_driver_purge_lock_timeout }}"
  register: host_driver_purge_restored

- name: Bring the saved state into force
  vars:
    _host_driver_purge_reboot: "{{ host_driver_purge_restored.reboot_required or host_driver_purge_force_reboot | bool }}"
  block:
    - name: Make sure that the node is still drained
      ansible.builtin.include_tasks: "{{ _gpu_guard }}"
      when: _gpu_guard is defined

    - name: Restore NVIDIA's entries in the container runtime
      gpuops.nvidia.container_runtime:
        state: restored
        saved_dir: "{{ host_driver_purge_restored.saved_dir }}"
        restart: "{{ not _host_driver_purge_reboot }}"

    - name: Reboot
      gpuops.nvidia.host_reboot:
        boot_id: "{{ host_driver_purge_restored.boot_id }}"
        timeout: "{{ host_driver_purge_reboot_timeout }}"
      timeout: "{{ host_driver_purge_reboot_timeout | int + 120 }}"  # ends a connection that hangs
      when: _host_driver_purge_reboot

- name: Prove that the host driver works
  gpuops.nvidia.nvidia_driver_snapshot:
    operation: verify
    verify_timeout: "{{ host_driver_purge_verify_timeout }}"
