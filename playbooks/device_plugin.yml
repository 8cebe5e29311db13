---
- name: Install the standalone device plugin
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  gather_facts: false
  roles:
    - role: gpuops.nvidia.device_plugin
