---
- name: Diagnose and report
  block:
    - name: Name the lowest broken layer on each node  # noqa: run-once[task]
      gpuops.nvidia.gpu_diagnose:
        hosts: "{{ _gpu_hosts if _gpu_with_hosts else [] }}"
        only_hosts: "{{ _gpu_with_hosts and ansible_limit is defined }}"
      run_once: true
      register: _gpu_published
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml
