---
- name: Load the operator's settings
  ansible.builtin.import_role:
    name: gpuops.nvidia.gpu_operator
    tasks_from: settings
    public: true

- name: Verify and report
  block:
    - name: Prove that each node serves its GPUs  # noqa: run-once[task]
      gpuops.nvidia.gpu_verify:
        hosts: "{{ _gpu_hosts }}"
      run_once: true
      register: _gpu_published
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml
