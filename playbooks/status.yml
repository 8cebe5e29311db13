---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml
  vars:
    _gpu_works_without_hosts: true

# No host is reached. The first lends its variables, which may name the cluster.
- name: Say where the fleet stands
  hosts:
    - "{{ gpu_hosts | default('gpu_nodes') }}"
    - localhost
  order: inventory
  strategy: ansible.builtin.linear
  gather_facts: false
  tasks:
    - name: Read the cluster, and report
      block:
        - name: Read the cluster  # noqa: run-once[task]
          gpuops.nvidia.gpu_status:
          run_once: true
          register: _gpu_published
      always:
        - name: Pass on the result
          ansible.builtin.import_role:
            name: gpuops.nvidia.gpu
            tasks_from: stats
