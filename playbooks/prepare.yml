---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml
  vars:
    _gpu_makes_no_plan: true

- name: Protect the GPU driver from unattended upgrades
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  become: true
  gather_facts: false
  roles:
    - role: gpuops.nvidia.unattended_upgrades
      tags: [unattended-upgrades]
