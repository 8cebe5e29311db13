# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_verify
short_description: Prove that nodes offer their GPUs and that a pod can use one
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Compares each node's resources with the migration record, or else with its capacity, and runs a pod on one of its
    GPUs. A node with no free GPU is C(busy), which is no error. Nothing is evicted.
  - Then it runs the user's own checks, writes a report, and fails if there is an error.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.hosts
  - gpuops.nvidia.rollout.proof
  - gpuops.nvidia.rollout.report
options:
  skip_nodes:
    description: Nodes or hosts to leave out.
    type: list
    elements: str
    default: []
attributes:
  check_mode:
    description: Compares the resources, and starts no pod.
    support: full
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Verify one node
  gpuops.nvidia.gpu_verify:
    hosts:
      - name: gpu-1
        expected_resources:
          nvidia.com/gpu: 4
"""

RETURN = r"""
reports:
  description: The files that were written.
  returned: always
  type: list
  elements: str
"""
