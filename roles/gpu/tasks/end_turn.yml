---
- name: End the turn on the host
  gpuops.nvidia.host_turn:
    previous: "{{ _gpu_planned.token }}"
    turn: "{{ _gpu_planned.token }}-ended"
