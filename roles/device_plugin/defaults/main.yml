---
device_plugin_confirm: "{{ gpu_confirm | default(none) }}"
device_plugin_method: helm
device_plugin_version: ""
device_plugin_chart: https://nvidia.github.io/k8s-device-plugin
device_plugin_release_name: nvdp
device_plugin_namespace: nvidia-device-plugin
device_plugin_image_repository: ""
device_plugin_values: {}
device_plugin_toolkit_version: ""
device_plugin_toolkit_repository: https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH)
device_plugin_toolkit_key_url: https://nvidia.github.io/libnvidia-container/gpgkey
device_plugin_test_image: "{{ gpu_operator_test_image | default('nvcr.io/nvidia/cuda:12.6.3-base-ubuntu24.04') }}"
device_plugin_pull_secrets: []
device_plugin_timeout: 600
