---
# Ansible drops the stats of a task that fails, and that is when AWX's notifications need them most.
- name: Pass on the result of a failed run  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data: "{{ lookup('ansible.builtin.file', _gpu_published.stats_file) | from_json }}"
    aggregate: false
  run_once: true
  when: _gpu_published.stats_file is defined
