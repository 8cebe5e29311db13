---
gpu_operator_chart: https://helm.ngc.nvidia.com/nvidia
gpu_operator_chart_version: ""
gpu_operator_release_name: gpu-operator
gpu_operator_namespace: gpu-operator
gpu_operator_driver_version: "{{ gpu_driver_version | default('') }}"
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

gpu_operator_confirm: "{{ gpu_confirm | default(none) }}"
