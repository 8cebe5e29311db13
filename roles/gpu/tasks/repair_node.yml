---
- name: Cure the node
  module_defaults:
    gpuops.nvidia.gpu_node_service:
      cluster: "{{ _gpu_cluster }}"
      node: "{{ _gpu_step.node }}"
      operation: repair
      pace: "{{ _gpu_planned_pace }}"
      proof: "{{ _gpu_operator_proof }}"
      goal: "{{ _gpu_step.goal }}"
  vars:
    host_driver_purge_allow_host_processes: "{{ gpu_allow_host_processes }}"
    host_driver_purge_boot_id: "{{ _gpu_drained.boot_id }}"
  block:
    - name: Restart the device plugin, and prove the GPUs
      gpuops.nvidia.gpu_node_service:
        state: plugin-restarted
      when: _gpu_step.action == 'restart-plugin'

    - name: Restore the cordon of a node whose host was never changed
      gpuops.nvidia.gpu_node_service:
        state: in-service
        outcome: released
      when: _gpu_step.action == 'release'

    - name: Work on the host
      ansible.builtin.include_tasks: repair_host.yml
      when: _gpu_step.takes_turn
