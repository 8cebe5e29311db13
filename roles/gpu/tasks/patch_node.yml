---
- name: Install the updates, and reboot if need be
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_patch
    tasks_from: install
  vars:
    _host_patch_planned: "{{ _gpu_work.request }}"
    _host_patch_boot_id: "{{ _gpu_drained.boot_id }}"

- name: Split the GPUs as they were
  ansible.builtin.import_tasks: split_gpus.yml
