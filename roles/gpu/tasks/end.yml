---
- name: Load the operator's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu_operator
    tasks_from: settings
    public: true

- name: End the run  # noqa: run-once[task]
  when: _gpu_planned.go
  run_once: true
  module_defaults:
    gpuops.nvidia.gpu_operator_migrate:
      cluster: "{{ _gpu_cluster }}"
      operator: "{{ _gpu_operator_release }}"
      standalone_chart: "{{ gpu_standalone_chart }}"
      proof: "{{ _gpu_operator_proof }}"
  block:
    - name: Remove the standalone plugin, if no node needs it
      gpuops.nvidia.gpu_operator_migrate:
        phase: finished
      when: _gpu_operation == 'migrate'

    - name: Undo our changes to the cluster, if no node needs them
      gpuops.nvidia.gpu_operator_migrate:
        phase: reverted
      when: _gpu_operation == 'rollback' or _gpu_went_back
  always:
    - name: Report
      block:
        - name: Run the user's own checks, and report
          gpuops.nvidia.gpu_run:
            cluster: "{{ _gpu_cluster }}"
            state: ended
            operation: "{{ _gpu_operation }}"
            plan: "{{ _gpu_planned }}"
            checks: "{{ gpu_checks }}"
            report_dir: "{{ gpu_report_dir }}"
          register: _gpu_published
      always:
        - name: Pass on the result
          ansible.builtin.import_tasks: stats.yml
