---
- name: Take the host over from earlier runs
  gpuops.nvidia.host_turn:
    previous: "{{ _gpu_host.facts.turn }}"
    turn: "{{ _gpu_planned.token }}"
