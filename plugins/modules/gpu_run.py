# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_run
short_description: Keep the books of a playbook that works on nodes in turn
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Holds the run's lease on the cluster, says whether a further node may start, notes failures, and reports.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.report
options:
  state:
    description: What has happened.
    type: str
    required: true
    choices:
      started: The run takes the lease, after any other run has ended.
      admitted: A node asks whether it may start.
      still-drained: The host is about to be changed. A node that was opened meanwhile is cordoned and drained again.
      failed: A node has failed. No further one is admitted.
      ended: The run gives up the lease, runs the checks, reports, and fails if a node or a check did.
  wait:
    description: Seconds to wait for another run to end.
    type: int
    default: 3600
  node:
    description: The Node that asks, or that failed.
    type: str
    default: ""
  node_uid:
    description: For V(still-drained), the UID that the Node had in the plan.
    type: str
    default: ""
  deadline:
    description: The Unix time from which no node is admitted.
    type: float
  in_flight:
    description: Whether the node is out of service already. Such a node is always admitted.
    type: bool
    default: false
  cause:
    description: Why the node failed.
    type: str
    default: ""
  operation:
    description: The playbook's name, which is also the report's.
    type: str
    default: migrate
  plan:
    description: The plan that the run has followed.
    type: dict
    default: {}
attributes:
  check_mode:
    description: Takes no lease in check mode.
    support: partial
    details: Only O(state=started) is meant for it.
  diff_mode:
    description: Returns no diff.
    support: none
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
out_of_service:
  description: Whether the failure has left the node out of service.
  returned: for O(state=failed)
  type: bool
reports:
  description: The files that were written.
  returned: for O(state=ended)
  type: list
  elements: str
"""
