# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_status
short_description: Say where the GPU nodes stand, from the cluster alone
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Reports each GPU node's phase, driver, kernel, GPUs, cordon and way back; the lease, open turns and holds; and the
    next command. Writes C(status.json), C(status.html) and, for Prometheus, C(status.prom).
  - It reaches no host, starts no pod and changes nothing. It fails only if it can't read the cluster.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.rollout.report
options:
  skip_nodes:
    description: Nodes or hosts that you have set aside. They are shown, and have no say in the next command.
    type: list
    elements: str
    default: []
attributes:
  check_mode:
    description: Does the same as without, and writes the report.
    support: full
  diff_mode:
    description: Returns no diff.
    support: none
notes:
  - The account must list Nodes. Whatever else it may not read is named in the report.
  - If a run holds the lease, this waits up to 7 seconds for a renewal, which shows that the run lives.
"""

EXAMPLES = r"""
- name: Say where the fleet stands
  gpuops.nvidia.gpu_status:
  run_once: true
  register: fleet

- name: Go no further while a migration is open
  ansible.builtin.assert:
    that: fleet.next_playbook not in ["migrate", "rollback"]
  run_once: true
"""

RETURN = r"""
reports:
  description: The files that were written. The JSON one holds the nodes.
  returned: always
  type: list
  elements: str
next_playbook:
  description: The playbook to run next. It is V(status) while a run is at work, and V(diagnose) if nothing is open.
  returned: success
  type: str
"""
