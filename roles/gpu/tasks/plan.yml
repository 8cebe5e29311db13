---
- name: Load the operator's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu_operator
    tasks_from: settings
    public: true

- name: Load the device plugin's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.device_plugin
    tasks_from: settings
    public: true

- name: Take the lease
  ansible.builtin.import_tasks: take_lease.yml

- name: Read the hosts
  ansible.builtin.import_tasks: read_hosts.yml

- name: Rehearse on the hosts that could be read
  ansible.builtin.include_tasks:
    file: "{{ _gpu_operation }}_rehearse.yml"
    apply:
      become: true
  when: _gpu_on_hosts and _gpu_host.facts | length > 0

- name: Plan and report
  block:
    - name: Plan, and refuse what isn't safe  # noqa: run-once[task]
      gpuops.nvidia.gpu_run:
        state: planned
        operation: "{{ _gpu_operation }}"
        hosts: "{{ _gpu_hosts if _gpu_on_hosts else _gpu_hosts | rejectattr('name', 'eq', 'localhost') }}"
        cluster: "{{ _gpu_cluster }}"
        confirm: "{{ _gpu_acting }}"
        wait: "{{ gpu_lease_timeout }}"
        pace: "{{ _gpu_pace }}"
        consent: "{{ _gpu_consent }}"
        on_failure: "{{ gpu_on_failure }}"
        proof: "{{ _device_plugin_proof if _gpu_operation == 'device_plugin' else _gpu_operator_proof }}"
        checks: "{{ gpu_checks }}"
        report_dir: "{{ gpu_report_dir }}"
        operator: "{{ _gpu_operator_release if _gpu_with_operator else omit }}"
        standalone_chart: "{{ gpu_standalone_chart }}"
        upgrade_groups: "{{ gpu_upgrade_groups }}"
        repair_rollback: "{{ gpu_repair_rollback }}"
        plugin: "{{ _device_plugin_settings if _gpu_operation == 'device_plugin' else omit }}"
        has_toolkit_repository: "{{ device_plugin_toolkit_repository is truthy }}"
      run_once: true
      delegate_to: localhost
      delegate_facts: true
      register: _gpu_published
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml
