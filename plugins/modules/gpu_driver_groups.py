# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_driver_groups
short_description: Give each group of nodes its own NVIDIADriver
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Makes the NVIDIADriver objects equal to O(operator.driver_groups), labels their nodes, and sets the installed
    release to use them. No other Helm value changes.
  - Refuses a node that two objects would select, a field that the CRD doesn't have, and a change that would take a
    driver from under a running node.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.operator
  - gpuops.nvidia.operator_change
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.consent
  - gpuops.nvidia.rollout.proof
  - gpuops.nvidia.rollout.report
"""

EXAMPLES = r"""
- name: Run two versions
  gpuops.nvidia.gpu_driver_groups:
    operator:
      driver_groups:
        - name: b300
          nodeSelector: {node.type: b300}
          nodes: [gpu-1, gpu-2]
          version: "580.126.20"
          kernelModuleType: open
        - name: l40s
          nodeSelector: {node.type: l40s}
          version: "570.172.08"
    confirm: true
"""

RETURN = r"""
reports:
  description: The files that were written, with each node's group, wanted and running version, and upgrade state.
  returned: when there was a plan
  type: list
  elements: str
"""
