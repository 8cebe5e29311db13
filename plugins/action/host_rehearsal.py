# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A rehearsal for the role host_driver_purge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils.ansible.options import documented_options
from ..plugin_utils.ansible.rehearsals import rehearse_purge, rehearse_repair, rehearse_restore
from ..plugin_utils.ansible.subtasks import Result, Subtasks

# The workers inherit what is imported here, and each would otherwise import these for itself.
from . import container_runtime, host_turn  # noqa: F401

_ARGUMENTS = documented_options("host_rehearsal")


class ActionModule(ActionBase):
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        host = Subtasks(self, task_vars or {})
        of_change: dict[str, Callable[[], Result]] = {
            "purge": lambda: rehearse_purge(host, host.variables.get("host_driver_purge_components")),
            "restore": lambda: rehearse_restore(host),
            "repair": lambda: rehearse_repair(host, host.variables.get("host_driver_purge_target_version")),
        }
        rehearsal = of_change[self.validate_argument_spec(_ARGUMENTS)[1]["change"]]()
        return {"changed": False, "rehearsal": rehearsal, "warnings": host.warnings}
