---
- name: Ask whether the node may go on
  gpuops.nvidia.gpu_run:
    state: admitted
    deadline: "{{ _gpu_planned.deadline }}"
    in_flight: "{{ not _gpu_step.serving }}"
  register: _gpu_turn
