---
- name: Ready the cluster for a second round, if there is one  # noqa: run-once[task]
  gpuops.nvidia.gpu_run:
    state: continued
  run_once: true
  delegate_to: localhost
  delegate_facts: true
  when: _gpu_this_run.go
