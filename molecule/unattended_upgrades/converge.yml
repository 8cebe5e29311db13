---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Converge
  hosts: gpu_nodes
  become: true
  gather_facts: false
  roles:
    - role: gpuops.nvidia.unattended_upgrades
      unattended_upgrades_extra_patterns: [mlnx-.*]
  post_tasks:
    - name: See that check mode wrote nothing
      ansible.builtin.stat:
        path: /etc/apt/apt.conf.d/zz-gpuops-nvidia
      register: drop_in
      failed_when: drop_in.stat.exists
      when: ansible_check_mode
