# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The rows of a rollout's report: what the plan foresees for each node, and what the run did to it."""

from __future__ import annotations

from collections.abc import Mapping

from ...cluster import holds
from ...cluster.eviction import pods_to_evict
from ...reports import NodeRow
from . import steps
from .runner import Outcome, Progress

_WITHOUT_OUTCOME = {steps.SKIP: "skipped", steps.KEEP: "unchanged", steps.JOIN: "waiting"}


def planned_rows(planned: Progress) -> list[NodeRow]:
    cluster = planned.cluster
    return [
        NodeRow(
            node=step.node,
            status=step.action,
            reason=step.reason,
            resources_before=cluster.nodes[step.node].allocatable,
            driver_before=step.running,
            group=step.source or None,
            driver_wanted=step.wanted,
            upgrade_state=holds.state_of(cluster.nodes[step.node]),
            details={"evictions": [p.title for p in pods_to_evict(cluster.pods_on(step.node))]} if step.drains else {},
        )
        for step in planned.steps
        if step.reason != steps.NOT_IN_RUN
    ]


def outcome_rows(planned: Progress, after: Progress, outcomes: Mapping[str, Outcome]) -> list[NodeRow]:
    before = {step.node: step for step in planned.steps}
    rows = []
    for step in after.steps:
        if step.reason == steps.NOT_IN_RUN and not step.behind:
            continue
        node, was = after.cluster.nodes[step.node], before.get(step.node)
        outcome = outcomes.get(step.node) or Outcome("held" if step.behind else _WITHOUT_OUTCOME[step.action])
        timeline = outcome.timeline
        rows.append(
            NodeRow(
                node=step.node,
                status=outcome.status,
                reason=outcome.error.partition("\n")[0] or step.reason,
                resources_before=planned.cluster.nodes[step.node].allocatable if was else None,
                resources_after=node.allocatable,
                driver_before=was.running if was else None,
                driver_after=step.running,
                seconds_out=round(timeline["in-service"] - timeline["cordoned"], 1) if timeline else None,
                timeline=timeline,
                group=step.source or None,
                driver_wanted=step.wanted,
                upgrade_state=holds.state_of(node),
            )
        )
    return rows
