---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml

- name: Move the operator's nodes to another driver version
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  vars:
    _gpu_change: upgrade_driver
  tasks:
    - name: Plan, and go ahead if confirmed
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: change_operator
