---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml

- name: Install the standalone device plugin
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  roles:
    - role: gpuops.nvidia.device_plugin
