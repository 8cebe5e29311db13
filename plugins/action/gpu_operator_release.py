# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Installs the operator, or changes its chart version or values."""

from __future__ import annotations

from ..plugin_utils.ansible.operator_action import RolloutAction
from ..plugin_utils.operator.change import Change, ChangePlanner
from ..plugin_utils.operator.settings import OperatorSettings


class ActionModule(RolloutAction):
    MODULE = "gpu_operator_release"
    PLAYBOOK = "install"

    def wanted(self, planner: ChangePlanner, settings: OperatorSettings) -> Change:
        return planner.install(settings)
