---
- name: Restore the host
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: restore
  vars:
    host_driver_purge_force_reboot: "{{ _gpu_drained.operator_ran }}"

- name: Split the GPUs as they were
  gpuops.nvidia.nvidia_mig_layout:
    layout: "{{ _gpu_drained.mig_layout }}"
  when: _gpu_drained.mig_layout | length > 0
