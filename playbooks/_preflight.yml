---
# Every playbook starts here. A play without hosts is skipped in silence, so this one also takes localhost and
# whatever else --limit leaves. Its task runs once, on the controller.
- name: Check the input
  hosts:
    - "{{ gpu_hosts | default('gpu_nodes', true) }}"
    - localhost
    # With an empty inventory, --limit leaves no host for any task, and Ansible would call that a success.
    - "{{ 'all' if groups.all or ansible_limit | default('localhost') is search('localhost')
       else undef('The inventory has no host, so --limit ' ~ ansible_limit ~ ' matches none. See -i.') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  become: false
  tasks:
    - name: Check the hosts and variables  # noqa: run-once[task]
      gpuops.nvidia.gpu_preflight:
        hosts: "{{ query('ansible.builtin.inventory_hostnames', gpu_hosts | default('gpu_nodes', true)) | intersect(ansible_play_hosts) }}"
        allow_empty: "{{ _gpu_works_without_hosts is defined and 'localhost' in ansible_play_hosts }}"
        strict: "{{ _gpu_makes_no_plan is defined }}"
      run_once: true
      tags: [always]
