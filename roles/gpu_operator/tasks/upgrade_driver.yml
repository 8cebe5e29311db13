---
- name: Note the hosts
  ansible.builtin.import_tasks: hosts.yml

- name: Upgrade the nodes in turn  # noqa: run-once[task]
  gpuops.nvidia.gpu_driver_upgrade:
    cluster: "{{ _gpu_operator_cluster }}"
    operator: "{{ _gpu_operator_release }}"
    hosts: "{{ _gpu_operator_hosts }}"
    groups: "{{ gpu_operator_upgrade_groups }}"
    on_failure: "{{ gpu_operator_on_failure }}"
    confirm: "{{ gpu_operator_confirm }}"
    pace: "{{ gpu_operator_pace }}"
    consent: "{{ gpu_operator_consent }}"
    proof: "{{ _gpu_operator_proof }}"
    wait: "{{ gpu_operator_lease_timeout }}"
    report_dir: "{{ gpu_operator_report_dir }}"
  run_once: true
  register: _gpu_operator_result
