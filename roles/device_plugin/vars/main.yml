---
_device_plugin_proof:
  test_image: "{{ device_plugin_test_image }}"
  pull_secrets: "{{ device_plugin_pull_secrets }}"
  timeout: "{{ device_plugin_timeout }}"
  resource_timeout: "{{ device_plugin_timeout }}"
  registry_mirrors: "{{ gpu_operator_registry_mirrors | default({}) }}"

_device_plugin_key: /usr/share/keyrings/gpuops-nvidia-container-toolkit.asc
