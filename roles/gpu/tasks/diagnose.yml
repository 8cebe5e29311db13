---
- name: Name the lowest broken layer on each node  # noqa: run-once[task]
  gpuops.nvidia.gpu_diagnose:
    hosts: "{{ _gpu_hosts if _gpu_with_hosts else [] }}"
    only_hosts: "{{ _gpu_with_hosts and ansible_limit is defined }}"
    fail: false
  run_once: true
  register: _gpu_diagnosis

# What is no host's fault fails localhost, in the playbook's last play. A limit can leave that play out.
- name: Fail the hosts that are broken
  vars:
    _gpu_for_all: "{{ not _gpu_with_hosts or (ansible_limit is defined and not _gpu_diagnosis.host_errors) }}"
    _gpu_errors: "{{ _gpu_diagnosis.other_errors if _gpu_for_all else _gpu_diagnosis.host_errors[inventory_hostname] | default([]) }}"
  ansible.builtin.fail:
    msg: "diagnose ends with errors: {{ _gpu_errors | join(', ') }}. See above."
  when: _gpu_errors | length > 0
