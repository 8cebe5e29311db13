---
- name: Rebuild the module and the initramfs, and reboot
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge
    tasks_from: rebuild

- name: See what the cure has left
  ansible.builtin.import_tasks: reread.yml
