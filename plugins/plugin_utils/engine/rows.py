# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The rows of a report: what a plan foresees for each node, and what a run did to it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..checks.run_kinds import NOT_DONE
from ..cluster import holds
from ..cluster.plan import SKIP, NodePlan
from ..cluster.survey import Cluster
from ..model.finding import ERROR, Finding
from ..model.lookup import name_of
from ..model.node import Node
from ..reports import NodeRow
from ..state import labels as label
from .outcome import Outcome, Status

_NOT_THROUGH = (Status.WAITING, Status.HELD, Status.INTERRUPTED, Status.FAILED)


def planned_row(plan: NodePlan, cluster: Cluster) -> NodeRow:
    node, idle = cluster.nodes.get(plan.host.node or ""), plan.action == SKIP
    return NodeRow(
        node=name_of(plan.host),
        status=plan.action,
        reason=plan.reason,
        resources_before=node.allocatable if node else None,
        resources_after=None if idle else plan.resources,
        driver_before=plan.host.driver_version,
        snapshot=plan.host.pauses_kernel_upgrades,
        details={"evictions": [pod.title for pod in plan.evictions]} if plan.drains and not idle else {},
    )


def outcome_row(planned: NodeRow, outcome: Outcome | None, node: Node | None, was_out: bool) -> NodeRow:
    if outcome is None:
        idle = Outcome(Status.SKIPPED, planned.reason) if planned.status == SKIP else Outcome(Status.WAITING)
        outcome = replace(idle, driver=planned.driver_before)
    timeline = outcome.timeline
    if node and node.record and node.phase in label.OUT_OF_SERVICE and timeline:
        timeline = node.record.timeline
    complete = {"cordoned", "in-service"} <= set(timeline)
    return replace(
        planned,
        status=outcome.status.value,
        reason=outcome.reason,
        resources_before=(was_out and planned.resources_after) or planned.resources_before,
        resources_after=node.allocatable if node else None,
        driver_after=outcome.driver or (None if timeline else planned.driver_before),
        kernel_after=outcome.kernel or (None if timeline or not planned.kernel_after else planned.kernel),
        upgrade_state=holds.state_of(node) if node and planned.driver_wanted else None,
        seconds_out=round(timeline["in-service"] - timeline["cordoned"], 1) if complete else None,
        timeline=timeline,
        snapshot=planned.snapshot if outcome.snapshot is None else outcome.snapshot,
        details={},
    )


def not_done(
    plans: Iterable[NodePlan], rows: Iterable[NodeRow], left_out: Collection[str], findings: Iterable[Finding]
) -> list[Finding]:
    """The rule for the exit status: a node with work ends as asked, was left out by the user, or has an error."""
    explained = {*left_out, *(found.node for found in findings if found.severity == ERROR)}
    asked = {name_of(plan.host) for plan in plans if plan.action != SKIP} - explained
    behind = (row for row in rows if row.node in asked and row.status in _NOT_THROUGH)
    return [NOT_DONE(row.node, evidence=[f"It is {row.status}", row.reason]) for row in behind]
