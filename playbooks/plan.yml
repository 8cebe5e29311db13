---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml

- name: Plan the migration
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  any_errors_fatal: true
  vars:
    _gpu_operation: migrate
    _gpu_plan_only: true
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: plan
