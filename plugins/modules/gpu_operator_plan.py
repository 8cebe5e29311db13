# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_operator_plan
short_description: Say what a migration or a rollback would do, or refuse it
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Compares what was read from the hosts with the cluster, writes a report with every problem at once, and fails if
    one of them is an error. It changes nothing on hosts or in the cluster.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.operator
  - gpuops.nvidia.operator.standalone
  - gpuops.nvidia.rollout
  - gpuops.nvidia.rollout.checks
  - gpuops.nvidia.rollout.consent
  - gpuops.nvidia.rollout.hosts
  - gpuops.nvidia.rollout.report
options:
  operation:
    description: What to plan.
    type: str
    choices: [migrate, rollback]
    default: migrate
  confirm:
    description: Whether the playbook may carry the plan out. Without it, the plan's queue is empty.
    type: bool
    default: false
attributes:
  check_mode:
    description: Reports C(changed) if the plan has work to do.
    support: full
  diff_mode:
    description: Shows the change to the Helm values.
    support: full
"""

EXAMPLES = r"""
- name: Plan the migration of one host
  gpuops.nvidia.gpu_operator_plan:
    operator:
      driver_version: "580.126.20"
    hosts:
      - name: "{{ inventory_hostname }}"
        facts: "{{ ansible_facts.nvidia_driver }}"
        rehearsal: "{{ host_driver_purge_rehearsal }}"
"""

RETURN = r"""
reports:
  description: The files that were written.
  returned: always
  type: list
  elements: str
"""
