---
- name: Bring the host driver back
  ansible.builtin.import_tasks: restore_node.yml
  when: _gpu_step.needs_cleaning

- name: Tidy up a node whose host was never changed
  ansible.builtin.import_tasks: leave_node.yml
  when: not _gpu_step.needs_cleaning
