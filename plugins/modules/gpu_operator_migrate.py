# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_operator_migrate
short_description: Take the cluster or one node to a phase of the migration, or back
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - The cluster's side of the move from host drivers to the GPU Operator. The role C(gpuops.nvidia.host_driver_purge)
    is the host's side, and the playbooks C(gpuops.nvidia.migrate) and C(gpuops.nvidia.rollback) put both in order.
  - Every step can be repeated. A node's step refuses unless the node is in the phase before it.
  - The first step of a run takes a lease on the cluster, so that no second run works beside it.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.operator
  - gpuops.nvidia.operator.standalone
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.proof
options:
  phase:
    description: Where to take the cluster or the node.
    type: str
    required: true
    choices:
      begun: The plan's driver images are pulled, the cluster recorded, its nodes fenced, and the operator installed.
      pulled: The node has the operator's images, its driver can get the headers, and its GPUs work. It still serves.
      drained: The node has its turn, is cordoned and empty, and runs no device plugin.
      runtime-proven: The drained node has started a plain pod with its default runtime.
      cleaned: The node's host driver is noted as gone.
      handed-over: The node's fence is lifted.
      first-boot-proven: Optional. The node has proved its GPUs, and stays cordoned for a second reboot.
      rebooted: The node's kubelet has reported since that reboot.
      done: The node has proved its GPUs, and its cordon is as it was.
      finished: The standalone plugin is removed, if no node needs it any more.
      rolling-back: As V(drained), on the way back.
      pending: The node serves with its earlier plugin again, and has proved it.
      reverted: The cluster is as before V(begun), if no node needs the operator any more.
  node:
    description: The Node's name, for a node's phase.
    type: str
    default: ""
  plan:
    description: For V(begun), what M(gpuops.nvidia.gpu_operator_plan) has learnt from the hosts.
    type: dict
    default: {}
  kernel:
    description: For V(pulled), the kernel that the node will boot, if not the one that runs.
    type: str
    default: ""
  expected_resources:
    description: Replaces the resources in the node's record. For V(pulled), the GPUs then needn't work yet.
    type: dict
attributes:
  check_mode:
    description: Tells whether the phase differs. M(gpuops.nvidia.gpu_operator_plan) tells what would happen.
    support: partial
    details: Nothing is rehearsed.
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Take the node out of service
  gpuops.nvidia.gpu_operator_migrate:
    node: gpu-1
    phase: drained
    pace:
      drain_timeout: 1800
"""

RETURN = r"""
phase:
  description: The node's phase afterwards.
  returned: for a node
  type: str
boot_id:
  description: The boot ID that the Node reports, to be compared with the host's. Empty while it isn't Ready.
  returned: for a node
  type: str
reboot_required:
  description: For V(first-boot-proven), whether the second reboot is still to come.
  returned: for a node
  type: bool
mig_layout:
  description: For each GPU, the MIG instances that it had before the migration. Empty if none had any.
  returned: for a node
  type: list
  elements: list
operator_ran:
  description: Whether the operator's driver may be loaded on the node.
  returned: for a node
  type: bool
borrowed_hook:
  description: A path at which the operator's plugin expects the CDI hook on a node that goes back, or empty.
  returned: for a node
  type: str
"""
