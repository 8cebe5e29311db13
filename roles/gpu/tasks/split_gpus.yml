---
- name: Split the GPUs as they were
  gpuops.nvidia.nvidia_mig_layout:
    layout: "{{ _gpu_work.mig_layout }}"
  when: _gpu_work.mig_layout | length > 0
