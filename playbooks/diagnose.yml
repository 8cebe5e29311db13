---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml
  vars:
    _gpu_works_without_hosts: true

- name: Diagnose the GPU hosts and their cluster
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  vars:
    _gpu_with_hosts: true
    _gpu_plan_only: true
  tasks:
    - name: Note that there are hosts  # noqa: run-once[task]
      ansible.builtin.set_fact:
        _gpu_has_hosts: true
      run_once: true
      delegate_to: localhost
      delegate_facts: true

    - name: Read the hosts
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: read_hosts

    - name: Diagnose
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: diagnose

- name: Diagnose the cluster alone, if the inventory has no GPU host
  hosts: localhost
  gather_facts: false
  vars:
    _gpu_with_hosts: false
  tasks:
    - name: Diagnose
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: diagnose
      when: _gpu_has_hosts is undefined
