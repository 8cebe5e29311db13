# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_run
short_description: A step of the engine that takes nodes out of service (internal)
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - The collection's playbooks and roles call it. Its options may change in any release.
  - V(planned) takes the settings, and every later step gets them from it. A step without a plan that went ahead fails.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.operator
  - gpuops.nvidia.operator.standalone
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.consent
  - gpuops.nvidia.rollout.proof
  - gpuops.nvidia.rollout.report
  - gpuops.nvidia.rollout.start
options:
  state:
    description: The step. Those from V(admitted) to V(failed) concern the node of the task's host.
    type: str
    required: true
    choices:
      started: The run takes the lease, after any other run has ended.
      planned: The plan is reported, and fails if it refuses. Nothing has changed.
      begun: The cluster is ready for the first round of nodes.
      admitted: The node is next, and the budget has room.
      tried: The node has what its turn needs, and still serves. Its host takes steps of this run only.
      drained: The node has its turn, and is cordoned and empty.
      still-drained: The host is about to be changed. A node that was opened meanwhile is cordoned and drained again.
      runtime-proven: The drained node has started a plain pod with its default runtime.
      in-service: The node is proven, and has its earlier cordon state.
      hook-ran: The user's hook has followed the node's return.
      over: The host takes no more steps of this run.
      failed: The node has failed. No further one is admitted.
      continued: The cluster is ready for the second round, if there is one.
      ended: The run finishes, gives up the lease, runs the checks and reports.
  operation:
    description: What to plan.
    type: str
    choices: [migrate, rollback, repair, patch, device_plugin, install, driver_groups, upgrade_driver]
    default: migrate
  hosts:
    description: The hosts, with their facts and rehearsals. For the operator's playbooks, none means every GPU node.
    type: list
    elements: dict
    default: []
  on_failure:
    description: Whether a failure is taken back.
    type: str
    choices: [stop, rollback]
    default: stop
  hooks:
    description: The user's task files for each turn, by the hook's name.
    type: dict
    default: {}
  repair_rollback:
    description: For V(repair), return to the snapshots from before a change of version.
    type: bool
    default: false
  patch_scope:
    description: For V(patch), which updates it brings.
    type: str
    choices: [security, all, reboot]
    default: security
  upgrade_groups:
    description: For V(upgrade_driver), the NVIDIADriver objects to change. Empty means all.
    type: list
    elements: str
    default: []
  has_toolkit_repository:
    description: For V(device_plugin), whether a repository will be added on hosts whose apt offers no toolkit.
    type: bool
    default: false
  plugin:
    description: For V(device_plugin), which plugin, and how it is installed.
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
  in_order:
    description: For V(admitted), whether to wait for the node's place in the queue. That needs C(host_pinned).
    type: bool
    default: false
  facts:
    description: For V(in-service), the host's facts, if they were read again.
    type: dict
    default: {}
  cause:
    description: For V(failed), why.
    type: str
    default: ""
  go_back:
    description: For V(failed), whether the host's step has said that going back costs nothing.
    type: bool
    default: false
  may_go_back:
    description: For V(failed), whether O(on_failure) still applies.
    type: bool
    default: true
attributes:
  check_mode:
    description: V(planned) reports whether anything would change, and no other step runs.
    support: full
  diff_mode:
    description: V(planned) shows Helm values, driver groups and packages, without credentials.
    support: full
"""

EXAMPLES = r"""
- name: Make sure that no other run works on the cluster
  gpuops.nvidia.gpu_run:
    state: started
"""

RETURN = r"""
admitted:
  description: Whether the node may start.
  returned: for O(state=admitted)
  type: bool
work:
  description: The task files that the node goes through, and their variables.
  returned: for O(state=tried), and for O(state=failed) if the node goes back
  type: dict
reports:
  description: The files that were written.
  returned: for O(state=planned) and O(state=ended)
  type: list
  elements: str
"""
