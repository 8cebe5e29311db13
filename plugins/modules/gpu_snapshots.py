# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation and argument spec. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_snapshots
short_description: Decide whose rollback snapshots may be discarded
version_added: 0.1.0
author: gpuops.nvidia contributors (!UNKNOWN)
description:
  - Refuses if a node is out of service, or fails the proof of C(verify). Otherwise it notes in each migrated node's
    record that the way back is given up. The role C(gpuops.nvidia.host_driver_purge) deletes the snapshot itself.
extends_documentation_fragment:
  - gpuops.nvidia.cluster
  - gpuops.nvidia.rollout.hosts
  - gpuops.nvidia.rollout.proof
  - gpuops.nvidia.rollout.report
options:
  confirm:
    description: Without it, the module only reports.
    type: bool
    default: false
  skip_nodes:
    description: Nodes or hosts to leave out.
    type: list
    elements: str
    default: []
attributes:
  check_mode:
    description: Reports C(changed) if a snapshot would go.
    support: full
  diff_mode:
    description: Returns no diff.
    support: none
"""

EXAMPLES = r"""
- name: Read the host
  gpuops.nvidia.nvidia_driver_facts:
  become: true

- name: See whether this host's snapshot may go
  gpuops.nvidia.gpu_snapshots:
    hosts:
      - name: "{{ inventory_hostname }}"
        facts: "{{ ansible_facts.nvidia_driver }}"
"""

RETURN = r"""
hosts:
  description: The hosts whose snapshots are now to be deleted. Empty without O(confirm).
  returned: always
  type: list
  elements: str
"""
