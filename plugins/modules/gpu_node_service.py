# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node_service
short_description: Take a GPU node out of service for work on its host, and prove it before it serves again
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Uses the lease, the turns and the drain of a migration, but sets no phase on the node.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.proof
options:
  node:
    description: The Node's name.
    type: str
    required: true
  state:
    description: The step.
    type: str
    required: true
    choices:
      pulled: The test image is on the node.
      drained: The node has its turn, and is cordoned and empty. Its host counts as changed from here on.
      runtime-proven: A privileged pod that asks no plugin has listed the GPUs.
      in-service: The plugin is restarted, O(goal) is met, a GPU pod has run, and the cordon is as it was before.
      plugin-restarted: The same restart and proof on a node that isn't drained. It evicts nothing.
  operation:
    description: Whose turn it is. A node in another operation's turn is refused.
    type: str
    default: repair
  goal:
    description: What the node must offer. If empty, V(in-service) only waits until the Node is Ready.
    type: dict
    suboptions:
      resources:
        description: The exact counts, such as C(nvidia.com/gpu=8).
        type: dict
      gpus:
        description: Otherwise, the least number of GPUs.
        type: int
        default: 0
  work:
    description: What V(drained) stores with the turn, for a later run that has to finish it.
    type: dict
    default: {}
  boot_id:
    description: For V(in-service), the host's boot ID, which the Node must report before it is judged.
    type: str
    default: ""
  outcome:
    description: The node's status in the run's report.
    type: str
    default: repaired
  noted:
    description: For V(in-service), the C(driver) and C(snapshot) of the node's row in that report.
    type: dict
    default: {}
attributes:
  check_mode:
    description: Reads nothing, and reports the steps that change a node as changed.
    support: partial
    details: The playbooks' plans are their check mode.
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Empty the node
  gpuops.nvidia.gpu_node_service:
    node: gpu-1
    state: drained

- name: Let it serve once it has all its GPUs
  gpuops.nvidia.gpu_node_service:
    node: gpu-1
    state: in-service
    goal:
      resources: {nvidia.com/gpu: 8}
"""

RETURN = r"""
boot_id:
  description: The boot ID of the Node that was drained, or nothing if it isn't Ready.
  returned: for O(state=drained)
  type: str
"""
