---
gpu_operator_chart: https://helm.ngc.nvidia.com/nvidia
gpu_operator_chart_version: ""
gpu_operator_release_name: gpu-operator
gpu_operator_namespace: gpu-operator
gpu_operator_driver_owner: "{{ gpu_driver_owner | default('operator') }}"
gpu_operator_driver_version: "{{ gpu_driver_version | default('') }}"
gpu_operator_driver_groups: "{{ gpu_driver_groups | default([]) }}"
gpu_operator_driver_repository: ""
gpu_operator_rdma:
gpu_operator_registry_mirrors: {}
gpu_operator_pull_secrets: []
gpu_operator_proxy: {}
gpu_operator_values_files: []
gpu_operator_values: {}
gpu_operator_test_image: nvcr.io/nvidia/cuda:12.6.3-base-ubuntu24.04
gpu_operator_timeout: 3600
gpu_operator_resource_timeout: 300
gpu_operator_max_restarts: 4
gpu_operator_kubeconfig: "{{ gpu_kubeconfig | default('') }}"
gpu_operator_context: "{{ gpu_context | default('') }}"
gpu_operator_helm_binary: "{{ gpu_helm_binary | default('helm') }}"

gpu_operator_confirm: "{{ gpu_confirm | default(false) }}"
gpu_operator_pace: {}
gpu_operator_consent: {}
gpu_operator_lease_timeout: "{{ gpu_lease_timeout | default(3600) }}"
gpu_operator_report_dir: "{{ gpu_report_dir | default('reports') }}"
gpu_operator_node_name: "{{ gpu_node_name | default('') }}"
gpu_operator_expected_resources: "{{ gpu_expected_resources | default({}) }}"
gpu_operator_upgrade_groups: "{{ gpu_upgrade_groups | default([]) }}"
gpu_operator_on_failure: "{{ gpu_on_failure | default('stop') }}"
