# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Makes one NVIDIADriver for each group of nodes."""

from __future__ import annotations

from ..plugin_utils.ansible.operator_action import RolloutAction
from ..plugin_utils.operator.change import Change, ChangePlanner
from ..plugin_utils.operator.settings import OperatorSettings


class ActionModule(RolloutAction):
    MODULE = "gpu_driver_groups"
    PLAYBOOK = "driver_groups"

    def wanted(self, planner: ChangePlanner, settings: OperatorSettings) -> Change:
        return planner.groups(settings)
