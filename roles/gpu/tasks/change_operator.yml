---
- name: Change the operator, and report
  block:
    - name: Change the operator at the playbooks' pace
      ansible.builtin.import_role:
        name: gpuops.nvidia.gpu_operator
        tasks_from: "{{ _gpu_change }}"
      vars:
        gpu_operator_pace: "{{ _gpu_pace }}"
        gpu_operator_consent: "{{ _gpu_consent }}"
  always:
    - name: Pass on the result
      ansible.builtin.import_tasks: stats.yml
      vars:
        _gpu_published: "{{ _gpu_operator_result | default({}) }}"
