---
- name: Check the input
  ansible.builtin.import_playbook: _preflight.yml

- name: Give up the way back
  hosts: "{{ gpu_hosts | default('gpu_nodes') }}"
  strategy: ansible.builtin.linear
  gather_facts: false
  tasks:
    - name: Discard the snapshots
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu
        tasks_from: discard
