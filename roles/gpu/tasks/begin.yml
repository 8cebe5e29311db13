---
- name: Ready the cluster for the nodes  # noqa: run-once[task]
  gpuops.nvidia.gpu_run:
    state: begun
  run_once: true
  delegate_to: localhost
  delegate_facts: true
  when: _gpu_this_run.go
