---
- name: Split the GPUs as they were
  ansible.builtin.import_tasks: split_gpus.yml

- name: Read the host as it is now
  gpuops.nvidia.nvidia_driver_facts:
  register: _gpu_reread
