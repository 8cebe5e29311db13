---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Verify
  hosts: gpu_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Ask apt for the blacklist
      ansible.builtin.command: apt-config dump --no-empty --format %v%n Unattended-Upgrade::Package-Blacklist
      register: blacklist
      changed_when: false
      failed_when: blacklist.stdout_lines is not superset(['postgresql-', 'nvidia-.*', 'libnvidia-.*', 'mlnx-.*'])

    - name: Run unattended-upgrades
      ansible.builtin.command: unattended-upgrade
      changed_when: true

    - name: List the updates that are left
      ansible.builtin.command: apt list --upgradable
      register: left
      changed_when: false

    - name: See that the driver's updates wait, and no others
      ansible.builtin.assert:
        that:
          - "'nvidia-driver-570/' in left.stdout"
          - "'libnvidia-compute-570/' in left.stdout"
          - "'site-tools/' not in left.stdout"

    - name: See that the driver still works
      ansible.builtin.command: nvidia-smi
      changed_when: false
