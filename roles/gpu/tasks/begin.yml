---
- name: Record the cluster, fence its GPU nodes and install the operator  # noqa: run-once[task]
  gpuops.nvidia.gpu_operator_migrate:
    cluster: "{{ _gpu_cluster }}"
    phase: begun
    plan: "{{ _gpu_planned.begin }}"
    operator: "{{ _gpu_operator_release }}"
    proof: "{{ _gpu_operator_proof }}"
  run_once: true
  when: _gpu_planned.go and _gpu_planned.begin | length > 0
