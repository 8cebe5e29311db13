---
- name: Load the operator's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu_operator
    tasks_from: settings
    public: true

- name: Take the lease
  ansible.builtin.import_tasks: take_lease.yml

- name: Read the hosts
  ansible.builtin.import_tasks: read_hosts.yml

- name: Rehearse on the hosts that could be read
  when: _gpu_host.facts | length > 0
  become: true
  block:
    - name: Rehearse the change to the host
      ansible.builtin.include_role:
        name: gpuops.nvidia.host_driver_purge
        tasks_from: "{{ 'rehearse' if _gpu_operation == 'migrate' else 'rehearse_restore' }}"
      vars:
        host_driver_purge_components: "{{ _gpu_components }}"

    - name: Note the rehearsal
      vars:
        _gpu_rehearsal: "{{ host_driver_purge_rehearsal if _gpu_operation == 'migrate' else host_driver_purge_restore_rehearsal }}"
      ansible.builtin.set_fact:
        _gpu_host: "{{ _gpu_host | combine({'rehearsal': _gpu_rehearsal}) }}"

- name: Plan and report
  block:
    - name: Plan, and refuse what isn't safe  # noqa: run-once[task]
      gpuops.nvidia.gpu_operator_plan:
        cluster: "{{ _gpu_cluster }}"
        operation: "{{ _gpu_operation }}"
        confirm: "{{ _gpu_acting }}"
        hosts: "{{ _gpu_hosts }}"
        operator: "{{ _gpu_operator_release }}"
        standalone_chart: "{{ gpu_standalone_chart }}"
        pace: "{{ _gpu_pace }}"
        consent: "{{ _gpu_consent }}"
        checks: "{{ gpu_checks }}"
        report_dir: "{{ gpu_report_dir }}"
      run_once: true
      delegate_to: localhost
      delegate_facts: true
      register: _gpu_published
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml
