---
requires_ansible: ">=2.19.0"
action_groups:
  cluster: [gpu_diagnose, gpu_operator_migrate, gpu_run, gpu_snapshots, gpu_status, gpu_verify]
plugin_routing:
  modules:
    apt_blacklist: &step_of_a_turn
      action_plugin: gpuops.nvidia.host_turn
    nvidia_container_toolkit: *step_of_a_turn
    nvidia_driver_facts: *step_of_a_turn
    nvidia_driver_purge: *step_of_a_turn
    nvidia_driver_repair: *step_of_a_turn
    nvidia_driver_snapshot: *step_of_a_turn
    nvidia_host_patch: *step_of_a_turn
    nvidia_mig_layout: *step_of_a_turn
