# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_operator_release
short_description: Install the GPU Operator, or change its chart version or values
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Deploys the Helm release, with its CRDs and any driver groups, and waits until the nodes themselves serve.
  - Refuses a cluster that has a standalone device plugin or an unfinished migration, and an upgrade that skips a major
    release. The driver version stays unless another is named.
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
- name: Install the operator on clean nodes
  gpuops.nvidia.gpu_operator_release:
    operator:
      driver_version: "580.126.20"

- name: Move to the next release, two nodes at a time
  gpuops.nvidia.gpu_operator_release:
    operator:
      chart_version: v26.7.0
    pace:
      max_unavailable: 2
    confirm: true
"""

RETURN = r"""
reports:
  description: The files that were written, with each node's group, wanted and running version, and upgrade state.
  returned: when there was a plan
  type: list
  elements: str
"""
