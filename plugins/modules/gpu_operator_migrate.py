# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_operator_migrate
short_description: Take a node that is in its turn to the next phase of the migration
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - The cluster's side of the move from host drivers to the GPU Operator, between a node's drain and its proof. The role
    C(gpuops.nvidia.host_driver_purge) is the host's side, and the playbook C(gpuops.nvidia.migrate) puts both in order.
  - It works on the node of the task's host, with the settings of the run's plan, and fails outside such a run.
  - Every step can be repeated, and refuses unless the node is in the phase before it.
options:
  phase:
    description: Where to take the node.
    type: str
    required: true
    choices:
      runtime-proven: The drained node has started a plain pod with its default runtime.
      cleaned: The node's host driver is noted as gone.
      handed-over: The node's fence is lifted.
      first-boot-proven: Optional. The node has proved its GPUs, and stays cordoned for a second reboot.
      rebooted: The node's kubelet has reported since that reboot.
attributes:
  check_mode:
    description: Changes nothing. The playbook's plan tells what would happen.
    support: partial
    details: Nothing is rehearsed.
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Lift the fence
  gpuops.nvidia.gpu_operator_migrate:
    phase: handed-over
"""

RETURN = r"""
boot_id:
  description: The boot ID that the Node reports.
  returned: success
  type: str
reboot_required:
  description: After V(first-boot-proven), whether the second reboot is still to come.
  returned: success
  type: bool
"""
