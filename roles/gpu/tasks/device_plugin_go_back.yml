---
- name: Take the driver off again, and reboot
  ansible.builtin.import_role:
    name: gpuops.nvidia.host_driver_purge

- name: Read the host as it is now
  gpuops.nvidia.nvidia_driver_facts:
  register: _gpu_reread
