---
# Before anything is read: what another run is still changing would give a stale plan.
- name: Make sure that no other run works on the cluster  # noqa: run-once[task]
  gpuops.nvidia.gpu_run:
    state: started
  run_once: true
  when: _gpu_acting
