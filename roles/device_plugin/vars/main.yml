---
_device_plugin_key: /usr/share/keyrings/gpuops-nvidia-container-toolkit.asc
