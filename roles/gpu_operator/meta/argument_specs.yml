---
argument_specs:
  main:
    short_description: Install the GPU Operator, or change its chart version or values
    description:
      - Deploys the Helm release and waits until the play's hosts serve their GPUs. A change takes the nodes in turn.
      - Works from the controller, and connects to no host. A play on localhost stands for every GPU node.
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
      gpu_operator_driver_owner:
        description: V(operator), or V(host) to run toolkit and plugin over the host's driver. Defaults to C(gpu_driver_owner), or V(operator).
        type: str
      gpu_operator_driver_version:
        description: In quotes. A first install needs it; later, empty keeps the one that runs. Defaults to C(gpu_driver_version).
        type: raw
      gpu_operator_driver_groups:
        description: The driver groups, each with C(name), C(nodeSelector), C(nodes) and fields of an NVIDIADriver. Defaults to C(gpu_driver_groups).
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
      gpu_operator_kubeconfig:
        description: A kubeconfig on the controller. Defaults to C(gpu_kubeconfig), then to the environment.
        type: str
      gpu_operator_context:
        description: The context in it. Defaults to C(gpu_context).
        type: str
      gpu_operator_helm_binary:
        description: Helm 3 or 4 on the controller. Defaults to C(gpu_helm_binary), or V(helm).
        type: str
      gpu_operator_confirm:
        description: Without it, a change to a cluster whose GPUs serve ends with its plan. Defaults to C(gpu_confirm), or V(false).
        type: bool
      gpu_operator_pace:
        description: How many nodes may be out and how each is emptied, as C(pace) of M(gpuops.nvidia.gpu_operator_release).
        type: dict
        default: {}
      gpu_operator_consent:
        description: What is accepted beyond the safe case, as C(consent) of M(gpuops.nvidia.gpu_operator_release).
        type: dict
        default: {}
      gpu_operator_lease_timeout:
        description: Seconds to wait for another run to end. Defaults to C(gpu_lease_timeout), or V(3600).
        type: int
      gpu_operator_report_dir:
        description: The folder on the controller for the reports. Defaults to C(gpu_report_dir), or V(reports).
        type: str
      gpu_operator_node_name:
        description: The host's Node, where it can't be found by name or address. Defaults to C(gpu_node_name).
        type: str
      gpu_operator_expected_resources:
        description: What the host's Node must offer afterwards, if not what it offers now. Defaults to C(gpu_expected_resources).
        type: dict

  driver_groups:
    short_description: Give each group of nodes its own NVIDIADriver
    description: Changes the groups of an installed operator, and none of its other values.
    author: gpuops.nvidia contributors
    options: *options

  upgrade_driver:
    short_description: Move the operator's nodes to another driver version
    description: Changes the version to O(gpu_operator_driver_version), and no other value.
    author: gpuops.nvidia contributors
    options:
      <<: *options
      gpu_operator_upgrade_groups:
        description: The groups to upgrade; empty means all. Defaults to C(gpu_upgrade_groups).
        type: list
        elements: str
      gpu_operator_on_failure:
        description: V(stop), or V(rollback) to go back to the earlier version. Defaults to C(gpu_on_failure), or V(stop).
        type: str
