# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the modules that change a running operator share. It is their argument spec, too."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  confirm:
    description: Without it, a change to a cluster whose GPUs serve ends with its plan.
    type: bool
    default: false
  hosts:
    description:
      - The hosts whose nodes take part, each with C(name) and, where known, C(node), C(address), C(facts) and
        C(expected_resources). Empty means every GPU node. None of them is connected to.
      - A change reaches the other nodes too, so those are held on their earlier pods.
    type: list
    elements: dict
    default: []
  wait:
    description: Seconds to wait for another run to end.
    type: int
    default: 3600
attributes:
  check_mode:
    description: Plans, and has Helm and the API server judge the change.
    support: full
  diff_mode:
    description: Shows the Helm values and the specs of the driver groups, without credentials.
    support: full
notes:
  - Nodes whose pods the change outdates are cordoned in turn, drained if their driver restarts, and uncordoned once
    they offer their resources and a GPU pod has run. The same task continues a run that was interrupted.
"""
