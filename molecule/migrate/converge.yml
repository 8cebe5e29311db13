---
- name: Require the lab
  ansible.builtin.import_playbook: ../../.config/molecule/require_lab.yml

- name: Migrate with the manual's playbook
  ansible.builtin.import_playbook: ../../docs/examples/migrate.yml
  vars:
    gpu_confirm: true
    gpu_report_dir: "{{ molecule_ephemeral_directory }}/reports"
