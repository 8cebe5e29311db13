---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Converge
  hosts: gpu_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Purge, which takes a snapshot first
      ansible.builtin.import_role:
        name: gpuops.nvidia.host_driver_purge

    - name: See that check mode left the driver working
      ansible.builtin.command: nvidia-smi
      check_mode: false
      changed_when: false
      when: ansible_check_mode
