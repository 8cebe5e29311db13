---
- name: Split the GPUs as they were
  gpuops.nvidia.nvidia_mig_layout:
    layout: "{{ _gpu_step.mig_layout }}"
  when: _gpu_step.mig_layout | length > 0

- name: Read the host as it is now
  gpuops.nvidia.nvidia_driver_facts:
  register: _gpu_cured

- name: Prove the GPUs, and restore the cordon
  vars:
    _gpu_now: "{{ _gpu_cured.ansible_facts.nvidia_driver }}"
  gpuops.nvidia.gpu_node_service:
    state: in-service
    boot_id: "{{ _gpu_now.boot_id }}"
    outcome: "{{ 'rolled-back' if _gpu_cure_undone is defined else 'repaired' }}"
    noted:
      driver: "{{ _gpu_now.versions.loaded }}"
      snapshot: "{{ _gpu_now.snapshot is truthy and _gpu_cure_undone is undefined }}"
