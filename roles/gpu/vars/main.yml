---
_gpu_cluster:
  kubeconfig: "{{ gpu_kubeconfig }}"
  context: "{{ gpu_context }}"
  helm_binary: "{{ gpu_helm_binary }}"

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

# The variables that must be the same on every host.
_gpu_common:
  gpu_kubeconfig: "{{ gpu_kubeconfig }}"
  gpu_context: "{{ gpu_context }}"
  gpu_max_unavailable: "{{ gpu_max_unavailable | string }}"
  gpu_skip_nodes: "{{ gpu_skip_nodes }}"
  gpu_driver_owner: "{{ gpu_driver_owner }}"
  gpu_driver_version: "{{ gpu_operator_driver_version | default(gpu_driver_version) }}"
_gpu_acting: "{{ gpu_confirm | bool and not ansible_check_mode and _gpu_plan_only is undefined }}"
_gpu_set_aside: "{{ inventory_hostname in [gpu_skip_nodes] | flatten | join(' ') | replace(',', ' ') | split }}"
_gpu_components: "{{ ['driver', 'toolkit'] if gpu_driver_owner == 'operator' else ['toolkit'] }}"
_gpu_hosts: "{{ ansible_play_hosts | map('extract', hostvars, '_gpu_host') }}"

# The plan is kept once, on localhost. Its limit and set-aside nodes hold for every host, whatever its own variables say.
_gpu_planned: "{{ hostvars['localhost'].ansible_facts._gpu_plan }}"
_gpu_step: "{{ _gpu_planned.hosts[inventory_hostname] }}"
_gpu_went_back: "{{ _gpu_planned.queue | map('extract', hostvars, '_gpu_fenced') | select('defined') | length > 0 }}"
_gpu_planned_pace: "{{ _gpu_pace | combine({'max_unavailable': _gpu_planned.limit, 'skip_nodes': _gpu_planned.set_aside}) }}"
_gpu_in_turn:
  cluster: "{{ _gpu_cluster }}"
  node: "{{ _gpu_step.node }}"
  node_uid: "{{ _gpu_step.uid }}"
  pace: "{{ _gpu_planned_pace }}"
