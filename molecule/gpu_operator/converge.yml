---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Converge
  hosts: gpu_nodes
  gather_facts: false
  roles:
    - role: gpuops.nvidia.gpu_operator
      vars:
        gpu_driver_version: "580.105.08"
        gpu_report_dir: "{{ molecule_ephemeral_directory }}/reports"
      gpu_operator_values:
        mig: {strategy: mixed}
  post_tasks:
    - name: See that check mode made no namespace
      ansible.builtin.command:
        argv: ["{{ inventory_dir }}/bin/kubectl", get, namespace, gpu-operator, --ignore-not-found, --output=name]
      delegate_to: localhost
      check_mode: false
      register: found
      changed_when: false
      failed_when: found.rc != 0 or found.stdout | length > 0
      when: ansible_check_mode
