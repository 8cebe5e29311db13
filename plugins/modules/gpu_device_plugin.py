# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_device_plugin
short_description: Plan, deploy and prove the standalone NVIDIA device plugin
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - The cluster's side of the role P(gpuops.nvidia.device_plugin#role).
  - A plugin that is installed already keeps its version and its values, apart from those that are given.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.proof
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.consent
  - gpuops.nvidia.rollout.report
options:
  state:
    description: The step. The later two do nothing once a node of this run has failed.
    type: str
    default: planned
    choices:
      planned: Changes nothing. Writes the report, fails on a refusal, and sets the fact C(_gpu_plan).
      deployed: The release or the DaemonSet is as planned.
      proven: The plugin runs on the Node of O(host), which offers its GPUs, and a pod has listed one.
  plugin:
    description: Which plugin, and how it is installed.
    type: dict
    suboptions:
      method:
        description: A Helm release, or the DaemonSet C(kube-system/nvidia-device-plugin-daemonset).
        type: str
        choices: [helm, manifest]
        default: helm
      version:
        description: Without it, the installed version stays, and a new plugin gets 0.17.1.
        type: str
        default: ""
      chart:
        description: A repository's URL, an OCI reference, or a local folder or archive.
        type: str
        default: https://nvidia.github.io/k8s-device-plugin
      release_name:
        description: The release's name.
        type: str
        default: nvdp
      namespace:
        description: The release's namespace.
        type: str
        default: nvidia-device-plugin
      image_repository:
        description: The image without its tag, for a mirror.
        type: str
        default: ""
      values:
        description: Helm values.
        type: dict
        default: {}
  hosts:
    description: For V(planned), the hosts as for M(gpuops.nvidia.gpu_operator_plan).
    type: list
    elements: dict
    default: []
  confirm:
    description: Whether nodes may be drained for a change of their runtime.
    type: bool
    default: false
  has_toolkit_repository:
    description: Whether a repository will be added on hosts whose apt offers no toolkit.
    type: bool
    default: false
  plan:
    description: For the later steps, the fact that V(planned) has set.
    type: dict
    default: {}
  host:
    description: For V(proven), the inventory name.
    type: str
    default: ""
attributes:
  check_mode:
    description: V(planned) reports whether anything would change.
    support: full
  diff_mode:
    description: Shows the version, and the values without secrets.
    support: full
"""

EXAMPLES = r"""
- name: See what the plugin would take
  gpuops.nvidia.gpu_device_plugin:
    hosts:
      - name: gpu-1
        facts: "{{ ansible_facts.nvidia_driver }}"
    plugin:
      method: manifest
"""

RETURN = r"""
reports:
  description: The files that were written.
  returned: for O(state=planned)
  type: list
  elements: str
"""
