# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Diagnoses the hosts, plans their cure, and writes the plan's report."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import asdict
from datetime import datetime
from typing import Any

from ..plugin_utils.ansible import options as shared
from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.publish import GO_AHEAD, publish
from ..plugin_utils.checks.catalogue import apply_waivers
from ..plugin_utils.cluster.plan import SKIP, NodePlan
from ..plugin_utils.diagnosis import diagnose
from ..plugin_utils.diagnosis.pod_evidence import with_pod_evidence
from ..plugin_utils.diagnosis.view import ClusterView
from ..plugin_utils.engine import order
from ..plugin_utils.engine.schedule import Schedule
from ..plugin_utils.engine.start import read_with_hosts
from ..plugin_utils.engine.window import end_of_window
from ..plugin_utils.model.hosts import Host
from ..plugin_utils.model.lookup import dig
from ..plugin_utils.operations.repair import cures


class ActionModule(ClusterAction):
    MODULE = "gpu_repair_plan"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        deadline = end_of_window(options["pace"]["stop_after"], datetime.now().astimezone())
        api, choices = self.connect(), shared.choices(options["pace"], options["consent"])
        cluster, hosts = read_with_hosts(api, [Host.parse(host) for host in options["hosts"]], choices)
        diagnosis = defaultdict(list)
        for finding in diagnose(
            with_pod_evidence(api, ClusterView(time.time(), tuple(hosts), cluster, only_hosts=True))
        ):
            diagnosis[finding.node].append(finding)
        plans = order.plan_nodes(
            hosts,
            cluster,
            choices,
            lambda host, node, seen: cures.decide(host, node, seen, diagnosis[node.name], options["rollback"]),
        )
        schedule = Schedule(cures.OPERATION, plans, cluster, choices)
        findings = schedule.check(api, self.task_vars.get("groups", {}).get("all", ()), options["checks"])
        for plan in plans:
            findings += cures.check(plan, cluster, choices) if isinstance(plan, cures.Cure) else ()
        report = schedule.report(apply_waivers(findings, choices.waive), _driver_after)
        result = publish(self, report, options["report_dir"])
        go = options["confirm"] and not self.check_mode and not result.get("failed")
        if schedule.work and not go and not result.get("failed"):
            self.say(GO_AHEAD)
        if self._task.diff:
            result["diff"] = [_diff(plan) for plan in schedule.work]
        changed = bool(schedule.work) and self.check_mode
        return {
            **result,
            "changed": changed,
            "ansible_facts": {"_gpu_plan": schedule.steps(go, report.findings, deadline, _step)},
        }


def _driver_after(plan: NodePlan) -> str | None:
    if not isinstance(plan, cures.Cure) or plan.action == SKIP:
        return None
    return plan.version or dig(plan.host.facts, "versions.library")


def _step(plan: NodePlan) -> dict[str, Any]:
    if not isinstance(plan, cures.Cure):
        return {}
    return {"goal": asdict(plan.goal), "version": plan.version, "resumed": plan.resumed, "mig_layout": plan.mig_layout}


def _diff(plan: NodePlan) -> dict[str, str]:
    moves = plan.host.rehearsal if plan.action in (cures.CHANGE_VERSION, cures.GO_BACK) else {}
    return {
        "after_header": f"{plan.host.name}: {plan.action}",
        "before": "".join(f"{line}\n" for line in (f"driver {plan.host.driver_version}", *moves.get("remove", ()))),
        "after": "".join(
            f"{line}\n"
            for line in (f"driver {_driver_after(plan)}", *moves.get("install", ()), *moves.get("packages", ()))
        ),
    }
