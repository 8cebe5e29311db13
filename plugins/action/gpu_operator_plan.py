# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Plans a migration or a rollback, and writes the plan's report."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import Any

from ..plugin_utils.ansible import options as shared
from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.publish import GO_AHEAD, publish
from ..plugin_utils.cluster.plan import RESUME, NodePlan
from ..plugin_utils.engine import order
from ..plugin_utils.engine.rows import planned_row
from ..plugin_utils.engine.start import run_facts
from ..plugin_utils.engine.window import end_of_window
from ..plugin_utils.model.hosts import Host
from ..plugin_utils.operations.migrate.planner import CheckedPlan, Planner
from ..plugin_utils.operator.settings import OperatorSettings
from ..plugin_utils.operator.trial import untried
from ..plugin_utils.reports import Report
from ..plugin_utils.state import labels as label


class ActionModule(ClusterAction):
    MODULE = "gpu_operator_plan"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        deadline = end_of_window(options["pace"]["stop_after"], datetime.now().astimezone())
        settings = OperatorSettings.from_options(options["operator"])
        hosts = [Host.parse(host) for host in options["hosts"]]
        api = self.connect()
        planner = Planner(
            api=api,
            helm=self.helm(api),
            settings=settings,
            choices=shared.choices(options["pace"], options["consent"], settings.driver_owner),
            plugin_chart=options["standalone_chart"],
            cache=self.this_run.folder,
            inventory=set(self.task_vars.get("groups", {}).get("all", ())),
        )
        migrating = options["operation"] == "migrate"
        checked_plan = (planner.migration if migrating else planner.rollback)(hosts, options["checks"])
        report = _report("plan" if migrating else "rollback", checked_plan)
        if not options["confirm"] or self.check_mode:
            report = replace(report, unseen=untried(checked_plan.first_pulls))
        result = publish(self, report, options["report_dir"])
        has_work = bool(checked_plan.plan.work) or checked_plan.cluster_has_work
        go = options["confirm"] and not self.check_mode and not result.get("failed")
        if not go:
            self.this_run.release_lease(api)
        if has_work and not go and not result.get("failed"):
            self.say(GO_AHEAD)
        if self._task.diff and checked_plan.release:
            result["diff"] = checked_plan.release.diffs
        return {
            **result,
            "changed": has_work and self.check_mode,
            "ansible_facts": {"_gpu_plan": _steps(checked_plan, go, deadline)},
        }


def _report(name: str, checked_plan: CheckedPlan) -> Report:
    plan, cluster = checked_plan.plan, checked_plan.cluster
    total, lowest = order.gpu_counts(plan.nodes, cluster, plan.limit)
    return Report(
        name=name,
        findings=checked_plan.findings,
        nodes=[planned_row(node, plan, cluster.nodes.get(node.host.node or "")) for node in plan.nodes],
        cluster={
            "chart_version": plan.chart_version,
            "values": plan.values,
            "order": [node.host.node or node.host.name for node in plan.work],
            "max_unavailable": plan.limit,
            "total_gpu_count": total,
            "lowest_gpu_count": lowest,
        },
    )


def _steps(checked_plan: CheckedPlan, go: bool, deadline: float | None) -> dict[str, Any]:
    """What the rest of the playbook needs. No Helm value of the user's is in it."""
    plan, cluster = checked_plan.plan, checked_plan.cluster

    def step(node: NodePlan) -> dict[str, Any]:
        found = cluster.nodes.get(node.host.node or "")
        recorded = found.record.driver_before if found and found.record and node.action == RESUME else None
        return {
            "node": node.host.node or node.host.name,
            "uid": found.uid if found else "",
            "action": node.action,
            "reason": node.reason,
            "needs_cleaning": node.needs_cleaning,
            "serving": node.host.node not in order.nodes_out(cluster),
            "untouched": found is not None and found.phase in (None, label.PENDING),
            "resources": node.resources,
            "expected_resources": node.host.expected_resources,
            "driver": recorded or node.host.driver_version,
            "group": plan.groups.get(node.host.node or "", (None,))[0],
            "kernel": node.host.facts.get("kernel", {}).get("next") or "",
            "snapshot": bool(node.host.facts.get("snapshot")),
        }

    return {
        **run_facts(checked_plan.findings),
        "go": go,
        "queue": [node.host.name for node in plan.work] if go else [],
        "batches": order.batches(plan.nodes, cluster, plan.limit),
        "limit": plan.limit,
        "set_aside": sorted(order.set_aside((node.host for node in plan.nodes), plan.choices)),
        "deadline": deadline,
        "total_gpu_count": order.gpu_counts(plan.nodes, cluster, plan.limit)[0],
        "begin": checked_plan.begin,
        "hosts": {node.host.name: step(node) for node in plan.nodes},
    }
