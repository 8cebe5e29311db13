# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_repair_plan
short_description: Plan the cure of host-driver nodes, or a change of their driver version
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Runs the rules of M(gpuops.nvidia.gpu_diagnose), and picks for each node the least that cures it.
  - A host moves to another version if its C(rehearsal) names a C(version).
  - Changes nothing. Writes its report, and then fails if it refuses.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.hosts
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.consent
  - gpuops.nvidia.rollout.report
options:
  confirm:
    description: Whether the playbook is to go on after the plan.
    type: bool
    default: false
  rollback:
    description: Plan the return to the snapshots from before a change of version.
    type: bool
    default: false
attributes:
  check_mode:
    description: Reports a change if any node has work.
    support: full
  diff_mode:
    description: Shows each node's driver version and packages.
    support: full
"""

EXAMPLES = r"""
- name: See what would cure this host
  gpuops.nvidia.gpu_repair_plan:
    hosts:
      - name: "{{ inventory_hostname }}"
        facts: "{{ ansible_facts.nvidia_driver }}"
"""

RETURN = r"""
reports:
  description: The files that were written.
  returned: always
  type: list
  elements: str
"""
