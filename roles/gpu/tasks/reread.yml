---
- name: Split the GPUs as they were
  gpuops.nvidia.nvidia_mig_layout:
    layout: "{{ _gpu_work.mig_layout }}"
  when: _gpu_work.mig_layout | length > 0

- name: Read the host as it is now
  gpuops.nvidia.nvidia_driver_facts:
  register: _gpu_reread
