---
- name: Note the failure, so that no other node starts
  gpuops.nvidia.gpu_run:
    state: failed
    node: "{{ _gpu_step.node }}"
    cause: "{{ ansible_failed_task.name }}: {{ ansible_failed_result.msg | default('') }}"
