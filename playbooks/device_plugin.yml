---
- name: Install the standalone device plugin
  ansible.builtin.import_playbook: _run.yml
  vars:
    _gpu_operation: device_plugin
