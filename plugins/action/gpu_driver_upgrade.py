# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Moves the operator's nodes to another driver version, and back if asked to."""

from __future__ import annotations

from ..plugin_utils.ansible import options as shared
from ..plugin_utils.ansible.operator_action import ChangePlan, RolloutAction
from ..plugin_utils.cluster.survey import read_cluster
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.operations.operator_change.runner import Rollout
from ..plugin_utils.operations.operator_change.steps import earlier_versions
from ..plugin_utils.operator.change import Change, ChangePlanner, chosen_sources
from ..plugin_utils.operator.settings import OperatorSettings


class ActionModule(RolloutAction):
    MODULE = "gpu_driver_upgrade"
    PLAYBOOK = "upgrade_driver"

    def wanted(self, planner: ChangePlanner, settings: OperatorSettings) -> Change:
        if not settings.driver_version:
            raise ClusterError("Name the version to move to in gpu_driver_version, in quotes.")
        sources = chosen_sources(planner.cluster, shared.names(self.options["groups"]))
        return planner.versions(settings, dict.fromkeys(sources, settings.driver_version))

    def after_failure(self, plan: ChangePlan, failed: Rollout) -> Rollout | None:
        earlier = _earlier(plan)
        if self.options["on_failure"] != "rollback" or not (earlier and failed.changed):
            return None
        self.say(f"Going back to {', '.join(sorted(set(earlier.values())))}")
        api = self.connect_to_change()
        try:
            planner = ChangePlanner(api, self.helm(api), read_cluster(api), (), self.this_run.folder)
            # No refusal holds this up: the nodes ran that version a moment ago.
            return self.roll_out(self.plan(api, planner.versions(self.settings, earlier)))
        except ClusterError as error:
            self.warn(f"Can't go back: {error}")
            return None

    def advice(self, plan: ChangePlan) -> str:
        lines = [super().advice(plan)]
        for source, version in sorted(_earlier(plan).items()):
            arguments = f"-e gpu_driver_version={version}" + (f" -e gpu_upgrade_groups={source}" if source else "")
            lines.append(f"To go back, add {arguments}.")
        return "\n".join(lines)


def _earlier(plan: ChangePlan) -> dict[str, str]:
    chosen = (step for step in plan.progress.steps if step.source in (plan.change.only or ()))
    return earlier_versions(plan.progress.cluster, chosen)
