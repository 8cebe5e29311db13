---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml

- name: Verify the GPU nodes
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  tasks:
    - name: Verify
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        rolespec_validate: false  # the input is checked, and an empty variable is none of its faults
