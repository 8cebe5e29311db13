---
argument_specs:
  main:
    short_description: Install or change the standalone device plugin, and what it needs on the host
    description:
      - Installs what a node lacks of driver (C(gpu_host_driver_version)), toolkit and plugin, and proves each layer.
      - A change to a host, or to a plugin that serves, reaches the nodes in turn.
    options:
      device_plugin_confirm:
        description: Whether nodes may be cordoned. Without it, a run that needs to stops after its plan. Follows C(gpu_confirm).
        type: bool
      device_plugin_method:
        description: A Helm release, or the DaemonSet C(kube-system/nvidia-device-plugin-daemonset).
        type: str
        choices: [helm, manifest]
        default: helm
      device_plugin_version:
        description: The plugin's version. Without it, the installed one stays, and a new plugin gets 0.17.1.
        type: str
        default: ""
      device_plugin_chart:
        description: A Helm repository's URL, an OCI reference, or a local folder or archive.
        type: str
        default: https://nvidia.github.io/k8s-device-plugin
      device_plugin_release_name:
        description: The Helm release.
        type: str
        default: nvdp
      device_plugin_namespace:
        description: The release's namespace.
        type: str
        default: nvidia-device-plugin
      device_plugin_image_repository:
        description: The plugin's image without its tag, for a mirror.
        type: str
        default: ""
      device_plugin_values:
        description: Helm values, laid over those that the release has.
        type: dict
        default: {}
      device_plugin_toolkit_version:
        description: The toolkit's version. Without it, one from 1.7.0 up stays, and a new one is the newest.
        type: str
        default: ""
      device_plugin_toolkit_repository:
        description: A flat apt repository, added only on hosts whose apt offers no toolkit. If empty, those are refused.
        type: str
        default: https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH)
      device_plugin_toolkit_key_url:
        description: The ASCII-armoured key that signs that repository.
        type: str
        default: https://nvidia.github.io/libnvidia-container/gpgkey
      device_plugin_test_image:
        description: An image in which C(nvidia-smi) runs. Follows C(gpu_operator_test_image).
        type: str
      device_plugin_pull_secrets:
        description: Secrets in C(kube-system) with which the test image is pulled.
        type: list
        elements: str
        default: []
      device_plugin_timeout:
        description: Seconds for each wait on a pod or on the node's resources.
        type: int
        default: 600
