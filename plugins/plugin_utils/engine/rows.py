# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The rows of a report: what a plan foresees for each node, and what a run did to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..cluster.plan import ROLL_BACK, SKIP, MigrationPlan, NodePlan
from ..kube.values import lookup
from ..model.node import Node
from ..reports import NodeRow


def planned_row(node_plan: NodePlan, plan: MigrationPlan, node: Node | None) -> NodeRow:
    host, recorded = node_plan.host, node.record.driver_before if node and node.record else None
    by_operator = plan.choices.driver_owner == "operator"
    after = lookup(plan.values, "driver.version") if by_operator else host.driver_version
    group, after = plan.groups.get(host.node or "", (None, after))
    details = {
        "packages": host.rehearsal.get("packages", []),
        "config_changes": host.rehearsal.get("config_changes", []),
        "evictions": [pod.title for pod in node_plan.evictions],
    }
    idle = node_plan.action == SKIP
    return NodeRow(
        node=host.node or host.name,
        status=node_plan.action,
        reason=node_plan.reason,
        resources_before=node.allocatable if node else None,
        resources_after=None if idle else node_plan.resources,
        driver_before=host.driver_version or recorded,
        driver_after=None if idle else recorded if node_plan.action == ROLL_BACK else after,
        group=group,
        snapshot=bool(host.facts.get("snapshot")),
        details={} if idle else details,
    )


def outcome_row(step: Mapping[str, Any], outcome: Mapping[str, Any], node: Node | None) -> NodeRow:
    """`step` is the plan's entry for the host. `outcome` is empty if its turn never came."""
    record = node.record if node else None
    timeline = outcome.get("timeline") or (record.timeline if record and outcome.get("status") == "failed" else {})
    complete = {"cordoned", "in-service"} <= set(timeline)
    idle = step["action"] == SKIP
    return NodeRow(
        node=step["node"],
        status=outcome.get("status", "skipped" if idle else "waiting"),
        reason=outcome.get("reason", step["reason"] if idle else ""),
        resources_before=step["resources"],
        resources_after=node.allocatable if node else None,
        driver_before=step["driver"],
        driver_after=outcome.get("driver", step["driver"] if idle or not outcome.get("timeline") else None),
        seconds_out=round(timeline["in-service"] - timeline["cordoned"], 1) if complete else None,
        timeline=timeline,
        group=step.get("group"),
        snapshot=outcome.get("snapshot", step["snapshot"]),
    )
