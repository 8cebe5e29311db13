---
- name: Prove the GPUs, and keep the cordon
  gpuops.nvidia.gpu_operator_migrate:
    phase: first-boot-proven
  register: _gpu_proven

- name: Reboot unless an earlier run has
  when: _gpu_proven.reboot_required
  block:
    - name: Keep the node drained
      ansible.builtin.import_tasks: keep_drained.yml

    - name: Reboot a second time
      gpuops.nvidia.host_reboot:
        boot_id: "{{ _gpu_proven.boot_id }}"
        timeout: "{{ host_driver_purge_reboot_timeout | default(3600) }}"
      timeout: "{{ host_driver_purge_reboot_timeout | default(3600) | int + 120 }}"  # ends a connection that hangs

    - name: Wait for the kubelet
      gpuops.nvidia.gpu_operator_migrate:
        phase: rebooted
