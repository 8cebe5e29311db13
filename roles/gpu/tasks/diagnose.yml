---
- name: Diagnose and report
  block:
    - name: Name the lowest broken layer on each node  # noqa: run-once[task]
      gpuops.nvidia.gpu_diagnose:
        cluster: "{{ _gpu_cluster }}"
        hosts: "{{ _gpu_hosts if _gpu_with_hosts else [] }}"
        only_hosts: "{{ _gpu_with_hosts and ansible_limit is defined }}"
        skip_nodes: "{{ gpu_skip_nodes }}"
        read_cluster: "{{ gpu_diagnose_cluster }}"
        stuck_after: "{{ gpu_diagnose_stuck_after }}"
        bundle: "{{ gpu_diagnose_bundle }}"
        report_dir: "{{ gpu_report_dir }}"
      run_once: true
      register: _gpu_published
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml
