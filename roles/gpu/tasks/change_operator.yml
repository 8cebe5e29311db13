---
- name: Change the operator, and report
  block:
    - name: Change the operator
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu_operator
        tasks_from: "{{ _gpu_change }}"
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml
      vars:
        _gpu_published: "{{ _gpu_operator_result | default({}) }}"
