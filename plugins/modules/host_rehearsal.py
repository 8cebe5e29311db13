# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: host_rehearsal
short_description: Say what a change to the host would do or refuse (internal)
version_added: 1.0.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - The role C(host_driver_purge) calls it, and it follows that role's variables. Its options may change in any release.
options:
  change:
    description: What to rehearse.
    type: str
    required: true
    choices: [purge, restore, repair]
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Rehearse the restore
  gpuops.nvidia.host_rehearsal:
    change: restore
  become: true
"""

RETURN = r"""
rehearsal:
  description: What the role's entry point for this rehearsal sets as a fact.
  returned: success
  type: dict
"""
