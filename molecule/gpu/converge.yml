---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Converge
  hosts: gpu_nodes
  gather_facts: false
  roles:
    - role: gpuops.nvidia.gpu
      gpu_report_dir: "{{ inventory_dir }}/reports"
      gpu_expected_resources:
        nvidia.com/gpu: 4
