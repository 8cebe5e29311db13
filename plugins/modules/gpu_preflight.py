# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation only. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_preflight
short_description: Check a playbook's hosts and variables before it starts
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Warns of a variable whose name is nearly that of one of the roles' variables, and names the nearest.
  - Fails if there is no host, if an inventory couldn't be read, or if a variable's value has the wrong form.
options:
  hosts:
    description: The inventory hosts that the playbook will work on. The variables of each are checked.
    type: list
    elements: str
    required: true
  allow_empty:
    description: Whether the playbook has a use without hosts.
    type: bool
    default: false
  strict:
    description:
      - Whether a near miss of a variable that protects or limits fails too, unless C(gpu_waive) has
        V(setting-misspelt). A playbook that makes a plan refuses it there.
    type: bool
    default: false
  follow_turn:
    description: For the role C(host_driver_purge), whether to return what a run that is under way asks of this host.
    type: bool
    default: false
notes:
  - This runs on the controller, and reaches neither a host nor the cluster.
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Check the variables of this play's hosts
  gpuops.nvidia.gpu_preflight:
    hosts: "{{ ansible_play_hosts }}"
  run_once: true
"""

RETURN = r"""
msg:
  description: Each problem, with the variable's name.
  returned: failure
  type: str
turn:
  description: With O(follow_turn), the settings that replace the role's own. Empty if no run is under way.
  returned: success
  type: dict
"""
