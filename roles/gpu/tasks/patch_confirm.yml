---
- name: Keep the kernel that has passed the proof
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_patch
    tasks_from: confirm
