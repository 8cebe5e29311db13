---
- name: Ask whether the node may go on
  gpuops.nvidia.gpu_run:
    state: admitted
    deadline: "{{ _gpu_planned.deadline if _gpu_step.serving else none }}"
  register: _gpu_turn
