---
_gpu_operator_release:
  chart: "{{ gpu_operator_chart }}"
  chart_version: "{{ gpu_operator_chart_version }}"
  release_name: "{{ gpu_operator_release_name }}"
  namespace: "{{ gpu_operator_namespace }}"
  driver_owner: "{{ gpu_driver_owner }}"
  driver_version: "{{ gpu_operator_driver_version }}"
  driver_groups: "{{ gpu_driver_groups }}"
  driver_repository: "{{ gpu_operator_driver_repository }}"
  rdma: "{{ gpu_operator_rdma }}"
  registry_mirrors: "{{ gpu_operator_registry_mirrors }}"
  pull_secrets: "{{ gpu_operator_pull_secrets }}"
  proxy: "{{ gpu_operator_proxy }}"
  values_files: "{{ gpu_operator_values_files }}"
  values: "{{ gpu_operator_values }}"

_gpu_operator_proof:
  test_image: "{{ gpu_operator_test_image }}"
  registry_mirrors: "{{ gpu_operator_registry_mirrors }}"
  pull_secrets: "{{ gpu_operator_pull_secrets }}"
  timeout: "{{ gpu_operator_timeout }}"
  resource_timeout: "{{ gpu_operator_resource_timeout }}"
  max_restarts: "{{ gpu_operator_max_restarts }}"
  waive: "{{ gpu_waive | default([]) }}"

# A play on localhost alone stands for every GPU node.
_gpu_operator_hosts: "{{ ansible_play_hosts | reject('eq', 'localhost') | map('extract', hostvars, '_gpu_operator_host') }}"
