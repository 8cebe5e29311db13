---
argument_specs:
  main:
    short_description: Install the GPU Operator, or change its chart version or values
    description:
      - Deploys the Helm release and waits until the play's hosts serve their GPUs. A change takes the nodes in turn.
      - Works from the controller, and connects to no host. A play on localhost stands for every GPU node.
      - The cluster, the pace and the consents come from the C(gpu_*) variables of the role C(gpu).
    author: gpuops.nvidia contributors
    options: &options
      gpu_operator_chart:
        description: A chart repository's URL, an C(oci://) reference, or a chart folder or archive on the controller.
        type: str
        default: https://helm.ngc.nvidia.com/nvidia
      gpu_operator_chart_version:
        description: Empty keeps the installed version, or installs V(v26.3.3).
        type: str
        default: ""
      gpu_operator_release_name:
        description: The name of a new release. One that exists is found under any name.
        type: str
        default: gpu-operator
      gpu_operator_namespace:
        description: The namespace of a new release. It gets the Pod Security level C(privileged).
        type: str
        default: gpu-operator
      gpu_operator_driver_version:
        description: In quotes. A first install needs it; later, empty keeps the one that runs. Defaults to C(gpu_driver_version).
        type: raw
      gpu_operator_driver_repository:
        description: Where the driver images are, if not in NVIDIA's registry.
        type: str
        default: ""
      gpu_operator_rdma:
        description: Whether the driver loads C(nvidia_peermem). Unset keeps the release's setting, or is off.
        type: raw
      gpu_operator_registry_mirrors:
        description: Replacements for the start of image names, such as C(nvcr.io) to C(mirror.example/nvcr).
        type: dict
        default: {}
      gpu_operator_pull_secrets:
        description: Names of Secrets in the operator's namespace.
        type: list
        elements: str
        default: []
      gpu_operator_proxy:
        description: C(http_proxy), C(https_proxy) and C(no_proxy) for the driver container.
        type: dict
        default: {}
      gpu_operator_values_files:
        description: Files with Helm values on the controller, of at most 1 MiB each.
        type: list
        elements: str
        default: []
      gpu_operator_values:
        description: Helm values, merged over everything else. A null removes a value that the release has.
        type: dict
        default: {}
      gpu_operator_test_image:
        description: >-
          An image in which C(nvidia-smi) runs. Its C(vectorAdd), if any, runs where no validator image can be had.
        type: str
        default: nvcr.io/nvidia/cuda:12.6.3-base-ubuntu24.04
      gpu_operator_timeout:
        description: Seconds for a node's images to be pulled, and again for its pods to become ready.
        type: int
        default: 3600
      gpu_operator_resource_timeout:
        description: Seconds for a node to offer its resources, and for the operator to act on a change.
        type: int
        default: 300
      gpu_operator_max_restarts:
        description: A pod that a node needs is given up after this many restarts.
        type: int
        default: 4
      gpu_operator_confirm:
        description: Without it, a change to a cluster whose GPUs serve ends with its plan. Follows C(gpu_confirm).
        type: bool

  driver_groups:
    short_description: Give each group of nodes its own NVIDIADriver
    description: Changes the groups of an installed operator, and none of its other values.
    author: gpuops.nvidia contributors
    options: *options

  upgrade_driver:
    short_description: Move the operator's nodes to another driver version
    description: Changes the version to O(gpu_operator_driver_version), and no other value.
    author: gpuops.nvidia contributors
    options: *options
