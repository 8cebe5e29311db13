---
_gpu_cluster:
  kubeconfig: "{{ gpu_kubeconfig }}"
  context: "{{ gpu_context }}"
  helm_binary: "{{ gpu_helm_binary }}"
  waive: "{{ gpu_waive }}"

_gpu_pace:
  max_unavailable: "{{ gpu_max_unavailable }}"
  skip_nodes: "{{ gpu_skip_nodes }}"
  stop_after: "{{ gpu_stop_after }}"
  delete_bare_pods: "{{ gpu_delete_bare_pods }}"
  delete_emptydir_data: "{{ gpu_delete_emptydir_data }}"
  drain_timeout: "{{ gpu_drain_timeout }}"
  wait_for_jobs: "{{ gpu_wait_for_jobs }}"
  wait_for_jobs_timeout: "{{ gpu_wait_for_jobs_timeout }}"

_gpu_consent:
  host_processes: "{{ gpu_allow_host_processes }}"
  control_plane: "{{ gpu_allow_control_plane }}"
  controller_node: "{{ gpu_allow_controller_node }}"
  waive: "{{ gpu_waive }}"

# What the operations need.
_gpu_on_hosts: "{{ _gpu_operation | default('') not in ['install', 'driver_groups', 'upgrade_driver'] }}"
_gpu_with_operator: "{{ _gpu_operation not in ['repair', 'device_plugin'] }}"
_gpu_confirm: >-
  {{ device_plugin_confirm if _gpu_operation | default('') == 'device_plugin'
     else gpu_confirm if _gpu_on_hosts else gpu_operator_confirm }}

# The settings are resolved once, so every host must have the same. Those that may hold a secret are compared by digest.
_gpu_common: >-
  {{ dict(_gpu_common_names | zip(query('ansible.builtin.vars', *_gpu_common_names)))
     | combine({'gpu_confirm': _gpu_confirm | bool, 'gpu_checks': gpu_checks | to_json | hash | truncate(6, true, '')},
               _gpu_common_of_operator if _gpu_with_operator else {},
               _gpu_common_of_plugin if _gpu_operation == 'device_plugin' else {}) }}
_gpu_common_names:
  - gpu_kubeconfig
  - gpu_context
  - gpu_max_unavailable
  - gpu_skip_nodes
  - gpu_stop_after
  - gpu_on_failure
  - gpu_drain_timeout
  - gpu_wait_for_jobs
  - gpu_wait_for_jobs_timeout
  - gpu_delete_bare_pods
  - gpu_delete_emptydir_data
  - gpu_allow_host_processes
  - gpu_allow_control_plane
  - gpu_allow_controller_node
  - gpu_waive
  - gpu_upgrade_groups
  - gpu_repair_rollback
  - gpu_operator_test_image
  - gpu_operator_timeout
  - gpu_operator_resource_timeout
  - gpu_operator_max_restarts
_gpu_common_of_operator:
  gpu_driver_owner: "{{ gpu_driver_owner }}"
  gpu_driver_version: "{{ gpu_operator_driver_version }}"
  gpu_operator_*: "{{ _gpu_operator_release | to_json | hash | truncate(6, true, '') }}"
_gpu_common_of_plugin:
  device_plugin_*: "{{ [_device_plugin_settings, _device_plugin_proof] | to_json | hash | truncate(6, true, '') }}"

_gpu_acting: "{{ _gpu_confirm | bool and not ansible_check_mode and _gpu_plan_only is undefined }}"
_gpu_set_aside: "{{ inventory_hostname in [gpu_skip_nodes] | flatten | join(' ') | replace(',', ' ') | split }}"
_gpu_components: "{{ ['driver', 'toolkit'] if gpu_driver_owner == 'operator' else ['toolkit'] }}"
_gpu_hosts: "{{ ansible_play_batch | map('extract', hostvars, '_gpu_host') }}"

# The engine leaves these on localhost, where every play can see them.
_gpu_this_run: "{{ hostvars['localhost'].ansible_facts._gpu_run }}"
_gpu_batches: "{{ hostvars['localhost'].ansible_facts._gpu_round.batches[inventory_hostname] | default([]) }}"
