# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""`patch`: the withheld updates for each node in turn, and a reboot where one is due."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils._host.patch.model import REBOOT
from ...cluster.node_update import update_node
from ...cluster.plan import SKIP, NodePlan
from ...cluster.survey import Cluster
from ...engine import order
from ...engine.fleet import Fleet
from ...engine.operation import CONTINUE, Operation, Plan, Round
from ...engine.rows import planned_row
from ...engine.tools import Tools
from ...reports import NodeRow
from ...state import labels as label
from . import decisions
from .decisions import Step
from .work import PatchNode

_UNTRIED = "Whether the driver builds for the new kernel. A confirmed run tries that on each node before its cordon."


class Patch(Operation):
    NAME, TURNS = "patch", (decisions.OPERATION,)
    SETTINGS = ""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._reboots_all = options["patch_scope"] == REBOOT
        self._work: list[PatchNode] = []
        self._unmarked: list[str] = []

    def plan(self, tools: Tools, fleet: Fleet) -> Plan:
        """Nothing on a host shows that it has had its turn in the scope reboot, so its Node is marked until then."""
        cluster = fleet.cluster
        asked = {host.node for host in fleet.hosts if host.node} - fleet.set_aside
        owed = {name for name in asked if label.REBOOT_OWED in cluster.nodes[name].annotations}
        rebooted = asked - owed if self._reboots_all and (owed or _has_open_reboot(asked, cluster)) else set()
        plans = order.plan_nodes(
            fleet, lambda host, node, _: decisions.decide(host, node, cluster, node.name in rebooted)
        )
        steps = [plan for plan in plans if isinstance(plan, Step)]
        self._work = [PatchNode(step) for step in steps if step.action != SKIP]
        if self._reboots_all and not rebooted:
            self._unmarked = [work.name for work in self._work if work.plan.drains and work.name not in owed]
        new_kernel = any(work.plan.patch.kernel != work.plan.patch.kernel_before for work in self._work)
        return Plan(
            nodes=plans,
            rows=[_row(plan, cluster) for plan in plans],
            findings=[found for step in steps for found in decisions.check(step, cluster)],
            has_work=bool(self._work),
            diff=[_diff(work.plan) for work in self._work],
            untried=[_UNTRIED] if new_kernel else [],
        )

    def begin(self, tools: Tools) -> Round:
        for name in self._unmarked:
            update_node(tools.api, name, annotations={label.REBOOT_OWED: "true"})
        return Round(self._work, changed=bool(self._unmarked))

    def advice(self, host: str) -> str:
        return (
            f"{CONTINUE}\nWith -e gpu_on_failure=rollback, a node that fails again gets its earlier kernel and driver."
        )


def _has_open_reboot(asked: set[str], cluster: Cluster) -> bool:
    """The last node loses its mark a moment before its turn ends."""
    return any(
        turn.operation == decisions.OPERATION and turn.touched for n, turn in cluster.turns.items() if n in asked
    )


def _row(plan: NodePlan, cluster: Cluster) -> NodeRow:
    row = replace(planned_row(plan, cluster), kernel=plan.host.facts.kernel.running)
    if not isinstance(plan, Step) or plan.action not in (decisions.PATCH, decisions.REBOOT):
        return row
    patch, details = plan.patch, {**row.details, "packages": [str(change) for change in plan.patch.changes]}
    return replace(row, driver_after=patch.driver or row.driver_before, kernel_after=patch.kernel, details=details)


def _diff(step: Step) -> dict[str, str]:
    patch = step.patch
    before = (f"kernel {patch.kernel_before}", *(f"{c.key} {c.before}" for c in patch.changes if c.before))
    after = (f"kernel {patch.kernel}", *(f"{c.key} {c.after}" for c in patch.changes if c.after))
    return {
        "after_header": f"{step.host.name}: {step.action}",
        "before": "".join(f"{line}\n" for line in before),
        "after": "".join(f"{line}\n" for line in after),
    }
