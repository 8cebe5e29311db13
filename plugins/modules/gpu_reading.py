# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_reading
short_description: Read the hosts for a plan or a report (internal)
version_added: 1.0.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - The role C(gpu) calls it. Its options may change in any release.
  - It keeps each host's facts and rehearsal for the task that judges them.
options:
  state:
    description: The step.
    type: str
    required: true
    choices:
      requested: Once for the play's hosts, what is to be read and rehearsed is noted.
      read: The task's host is read, and the operation is rehearsed on it.
  operation:
    description: For V(requested), what to rehearse. V(diagnose) also counts the withheld fixes.
    type: str
    choices: [migrate, rollback, repair, patch, device_plugin, diagnose]
  on_hosts:
    description: For V(requested), whether the hosts will be read. Otherwise the facts that Ansible has of them count.
    type: bool
    default: true
  second_chance:
    description: For V(requested), whether a host that doesn't answer is awaited for C(gpu_connect_timeout).
    type: bool
    default: false
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Say what is to be read
  gpuops.nvidia.gpu_reading:
    state: requested
  run_once: true

- name: Read the host
  gpuops.nvidia.gpu_reading:
    state: read
  become: true
"""

RETURN = r"""
skip_nodes:
  description: The skip list, from the inventory and the command line.
  returned: for O(state=requested)
  type: list
  elements: str
host_driver_version:
  description: The version that is asked for, or an empty text.
  returned: for O(state=requested)
  type: str
"""
