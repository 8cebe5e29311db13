---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Converge
  hosts: gpu_nodes
  gather_facts: false
  vars:
    gpu_report_dir: "{{ inventory_dir }}/reports"
  roles:
    - role: gpuops.nvidia.device_plugin
      device_plugin_confirm: true
  post_tasks:
    - name: See that check mode installed nothing
      ansible.builtin.stat:
        path: /usr/bin/nvidia-container-runtime
      register: toolkit
      failed_when: toolkit.stat.exists
      when: ansible_check_mode
