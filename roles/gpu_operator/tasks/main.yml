---
- name: Note the hosts
  ansible.builtin.import_tasks: hosts.yml

- name: Deploy the operator, and see the nodes serve  # noqa: run-once[task]
  gpuops.nvidia.gpu_operator_release:
    cluster: "{{ _gpu_cluster }}"
    operator: "{{ _gpu_operator_release }}"
    hosts: "{{ _gpu_operator_hosts }}"
    confirm: "{{ gpu_operator_confirm }}"
    pace: "{{ _gpu_pace }}"
    consent: "{{ _gpu_consent }}"
    proof: "{{ _gpu_operator_proof }}"
    checks: "{{ gpu_checks }}"
    wait: "{{ gpu_lease_timeout }}"
    report_dir: "{{ gpu_report_dir }}"
  run_once: true
  register: _gpu_operator_result
