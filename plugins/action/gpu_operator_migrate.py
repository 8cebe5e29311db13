# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Takes a node that is out of service for its migration to the next phase."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.engine.turn import NodeTurn
from ..plugin_utils.operations.migrate.phases import Phases


class ActionModule(ClusterAction):
    MODULE = "gpu_operator_migrate"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        tools = self.tools_of_run()
        phases = Phases(tools, NodeTurn(self.this_run, tools, self.task_vars["inventory_hostname"]).work.name)
        steps = {
            "runtime-proven": phases.prove_runtime,
            "cleaned": phases.mark_cleaned,
            "handed-over": phases.hand_over,
            "first-boot-proven": phases.prove_first_boot,
            "rebooted": phases.await_second_boot,
        }
        changed = self.check_mode or steps[options["phase"]]()
        return {"changed": changed, "boot_id": phases.node.boot_id, "reboot_required": phases.owes_second_reboot}
