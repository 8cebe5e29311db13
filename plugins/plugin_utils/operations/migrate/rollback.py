# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""`rollback`: back to the hosts' driver and the earlier plugin."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...checks import run_kinds as kinds
from ...checks.next_boot import check_older_kernel
from ...checks.problems import from_problem
from ...cluster.plan import ROLL_BACK, MigrationPlan, NodePlan
from ...cluster.survey import Cluster
from ...engine import order
from ...engine.fleet import Fleet
from ...engine.operation import Ending, Operation, Plan, Round
from ...engine.outcome import Outcome
from ...engine.tools import Tools
from ...kube.chart import fetch_chart
from ...kube.errors import ClusterError
from ...model.finding import WARNING, Finding
from ...model.lookup import name_of
from ...state.labels import Phase
from . import decisions
from .cluster_steps import ClusterSteps
from .report import changed_objects, nodes_waiting, planned_rows
from .work import RollBackNode


class Rollback(Operation):
    NAME, TURNS = "rollback", ("rollback", "migrate")
    CHANGES_OPERATOR = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._plugin_chart = options["standalone_chart"]
        self._work: list[RollBackNode] = []

    def plan(self, tools: Tools, fleet: Fleet) -> Plan:
        cluster = fleet.cluster
        plan = MigrationPlan(fleet.choices, order.plan_nodes(fleet, decisions.decide_rollback))
        self._work = list(map(RollBackNode, order.with_work(plan.nodes)))
        findings = [found for p in plan.work if p.action == ROLL_BACK for found in _way_back_problems(p, cluster)]
        record, release = cluster.record, cluster.operator_release
        if record and record.adopted_values is not None and release:
            try:
                fetch_chart(
                    tools.helm, tools.settings.operator.chart, release.chart, release.chart_version, tools.cache
                )
            except ClusterError as error:
                findings.append(kinds.CHART_UNUSABLE(None, evidence=str(error).splitlines(), severity=WARNING))
        all_back = all(node.phase in (None, Phase.PENDING) for node in cluster.nodes.values())
        has_work = bool(plan.work) or (record is not None and all_back)
        changes = changed_objects(cluster) if has_work else {}
        return Plan(plan.nodes, planned_rows(plan, cluster), findings, has_work, changes=changes)

    def begin(self, tools: Tools) -> Round:
        return Round(self._work)

    def finish(self, tools: Tools, outcomes: Mapping[str, Outcome], failed: bool) -> Ending:
        steps = ClusterSteps(tools, self._plugin_chart)
        if not failed and steps.revert():
            return Ending(changed=True)
        kept = [kinds.OPERATOR_KEPT(None)] if steps.cluster.record else []
        return Ending(findings=nodes_waiting(steps.cluster, Phase.PENDING) or kept)


def _way_back_problems(plan: NodePlan, cluster: Cluster) -> list[Finding]:
    if not plan.drains:
        return []
    record = cluster.nodes[str(plan.host.node)].record
    if not (plan.host.rehearsal.exists and (record is None or record.way_back)):
        return [kinds.SNAPSHOT_MISSING(plan.host.node)]
    problems = (from_problem(name_of(plan.host), problem) for problem in plan.host.rehearsal.problems)
    return [*problems, *check_older_kernel(plan.host)]
