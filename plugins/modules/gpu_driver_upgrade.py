# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_driver_upgrade
short_description: Move the operator's nodes to another driver version
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Sets O(operator.driver_version) through the Helm release, or on the NVIDIADriver objects that Helm doesn't own, and
    lets the operator's upgrade controller have the nodes in turn. No other Helm value changes.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.operator
  - gpuops.nvidia.operator_change
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.consent
  - gpuops.nvidia.rollout.proof
  - gpuops.nvidia.rollout.report
options:
  groups:
    description: The NVIDIADriver objects to change. Empty means all of them, or the driver of the ClusterPolicy.
    type: list
    elements: str
    default: []
  on_failure:
    description: Whether a failure leaves the other nodes held, or takes every node back to its earlier version.
    type: str
    choices: [stop, rollback]
    default: stop
"""

EXAMPLES = r"""
- name: Upgrade one group, and go back if a node fails
  gpuops.nvidia.gpu_driver_upgrade:
    operator:
      driver_version: "580.105.08"
    groups: [l40s]
    on_failure: rollback
    confirm: true
"""

RETURN = r"""
reports:
  description: The files that were written, with each node's group, wanted and running version, and upgrade state.
  returned: when there was a plan
  type: list
  elements: str
"""
