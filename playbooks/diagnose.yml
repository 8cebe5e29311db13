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
        _gpu_diagnosed_by: "{{ inventory_hostname }}"
      run_once: true
      delegate_to: localhost
      delegate_facts: true

    - name: Read the hosts
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: read_hosts
      vars:
        _gpu_rehearsed: diagnose

    - name: Diagnose
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: diagnose

- name: Judge the cluster
  hosts: localhost
  gather_facts: false
  vars:
    _gpu_with_hosts: false
  tasks:
    - name: Diagnose the cluster alone, if the inventory has no GPU host
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: diagnose
      when: _gpu_diagnosed_by is undefined

    - name: Fail for what is no host's fault
      vars:
        _gpu_errors: "{{ hostvars[_gpu_diagnosed_by]._gpu_diagnosis.other_errors | default([]) }}"
      ansible.builtin.fail:
        msg: "diagnose ends with errors: {{ _gpu_errors | join(', ') }}. See above."
      when: _gpu_diagnosed_by is defined and _gpu_errors | length > 0
