---
_device_plugin_settings:
  method: "{{ device_plugin_method }}"
  version: "{{ device_plugin_version }}"
  chart: "{{ device_plugin_chart }}"
  release_name: "{{ device_plugin_release_name }}"
  namespace: "{{ device_plugin_namespace }}"
  image_repository: "{{ device_plugin_image_repository }}"
  values: "{{ device_plugin_values }}"

_device_plugin_proof:
  test_image: "{{ device_plugin_test_image }}"
  pull_secrets: "{{ device_plugin_pull_secrets }}"
  timeout: "{{ device_plugin_timeout }}"
  resource_timeout: "{{ device_plugin_timeout }}"
  registry_mirrors: "{{ gpu_operator_registry_mirrors | default({}) }}"

_device_plugin_key: /usr/share/keyrings/gpuops-nvidia-container-toolkit.asc
