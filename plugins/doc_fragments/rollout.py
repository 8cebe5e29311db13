# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Options that the modules which work on nodes in turn share. They are their argument spec, too."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  pace:
    description: How many nodes may be out of service, and how each is emptied.
    type: dict
    suboptions:
      max_unavailable:
        description: A number of nodes, or a percentage of the GPU nodes, which is rounded down but not below one.
        type: str
        default: "1"
      topology_key:
        description: A Node label whose values are the failure domains, such as racks. Nodes without it form one.
        type: str
        default: ""
      max_unavailable_per_domain:
        description: The same for each domain. There, a node that is down for another reason counts too.
        type: str
        default: "1"
      window:
        description: When a drain may begin, such as V(Sat,Sun 01:00-05:00 Europe/Berlin), or a list of such.
        type: raw
        default: ""
      on_busy:
        description: V(defer) leaves a node with pods of O(pace.wait_for_jobs), uncordoned, for a later run.
        type: str
        choices: [wait, defer]
        default: wait
      skip_nodes:
        description: Nodes that are left as they are, and don't count against the limit. C(gpu_skip_nodes) adds to them.
        type: list
        elements: str
        default: []
      canary:
        description: Take only the first node out, and leave the others for a later run.
        type: bool
        default: false
      stop_after:
        description: When no further drain may begin. A duration such as V(90m), V(HH:MM), or an ISO 8601 moment.
        type: str
        default: ""
      delete_bare_pods:
        description: Evict pods that no controller will recreate.
        type: bool
        default: false
      delete_emptydir_data:
        description: Evict pods that have emptyDir volumes.
        type: bool
        default: false
      drain_timeout:
        description: Seconds for which evictions are retried, and pods may take to go.
        type: int
        default: 600
      wait_for_jobs:
        description: A label selector. The cordoned node waits for these pods to finish before the drain.
        type: str
        default: ""
      wait_for_jobs_timeout:
        description: Seconds after which the node goes back to serve. The others go on, and the run fails.
        type: int
        default: 3600
"""

    PROOF = r"""
options:
  proof:
    description: How a node is shown to serve its GPUs.
    type: dict
    suboptions:
      test_image:
        description:
          - An image in which C(nvidia-smi) runs.
          - CUDA is tried with C(vectorAdd), from the operator's validator image or, failing that, from this one.
        type: str
        default: nvcr.io/nvidia/cuda:12.6.3-base-ubuntu24.04
      registry_mirrors:
        description: Replacements for the start of the test images' names.
        type: dict
        default: {}
      pull_secrets:
        description: Secrets in the operator's namespace with which the test image is pulled.
        type: list
        elements: str
        default: []
      timeout:
        description: Seconds for the images to be pulled, and again for the operator's pods to become ready.
        type: int
        default: 3600
      resource_timeout:
        description: Seconds for the node to offer the expected resources once its pods are ready.
        type: int
        default: 300
      max_restarts:
        description: A pod that the node needs is given up after this many restarts.
        type: int
        default: 4
      waive:
        description:
          - The ids of the tests that are left out. Of a run's waivers, V(cuda-proof-failed), V(proof-fails-already),
            V(gpu-pod-not-drainable) and V(kernel-headers-unavailable) count here.
        type: list
        elements: str
        default: []
"""

    HOSTS = r"""
options:
  hosts:
    description:
      - The hosts, each with C(name) and, where known, C(node), C(address), C(facts), C(error), C(rehearsal) and
        C(expected_resources).
    type: list
    elements: dict
    required: true
"""

    REPORT = r"""
options:
  report_dir:
    description: The folder on the controller for the JSON and HTML reports.
    type: path
    default: reports
"""

    CHECKS = r"""
options:
  checks:
    description:
      - The user's own checks. Each selects objects by C(kind), C(api_version), C(namespace) and C(selector), and has
        an C(expression) (JMESPath) that must hold for all of them, a C(log_pattern) that each pod's log must contain,
        or both. C(name), C(container) and C(timeout) (120 seconds) are optional.
    type: list
    elements: raw
    default: []
"""

    CONSENT = r"""
options:
  consent:
    description: What the user accepts beyond the safe case.
    type: dict
    suboptions:
      host_processes:
        description: End GPU processes that run outside Kubernetes.
        type: bool
        default: false
      control_plane:
        description: Reboot the only control-plane node.
        type: bool
        default: false
      controller_node:
        description: Work on the node on which this run itself is.
        type: bool
        default: false
      waive:
        description: The ids of refusals that rest on a guess, to be taken as warnings.
        type: list
        elements: str
        default: []
"""

    START = r"""
options:
  confirm:
    description: Whether the plan goes ahead. Unset, only one that takes no node out does.
    type: bool
  wait:
    description: Seconds to wait for another run to end. Follows C(gpu_lease_timeout).
    type: int
    default: 3600
"""
