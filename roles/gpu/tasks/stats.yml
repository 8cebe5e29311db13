---
# Ansible drops the stats of a task that fails, and that is when AWX's notifications need them most.
- name: Pass on the result of a failed run  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data: "{{ _gpu_published.ansible_stats.data }}"
    aggregate: false
  run_once: true
  when: _gpu_published.ansible_stats is defined and _gpu_published is failed
