# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What is checked before the first cordon."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ...cluster.plan import DISCARD, MIGRATE, SKIP, Choices, MigrationPlan, NodePlan
from ...cluster.survey import Cluster
from ...model.finding import WARNING, Finding
from ...state import labels as label
from .. import access
from ..catalogue import apply_waivers
from . import assumptions, bystanders, drain, losses, purge, runtime, supply, values


def check_migration(plan: MigrationPlan, cluster: Cluster) -> list[Finding]:
    """Every refusal and warning at once, with the user's waivers applied.

    Without a usable chart the plan has no values, and the rules that judge them are left out.
    """
    findings = [
        *_check_hosts(plan.nodes, plan.choices, cluster),
        *drain.check(_to_drain(plan.nodes, cluster), plan.choices, cluster, plan.controller_boot_id),
        *assumptions.check_rights(plan.missing_rights),
        *bystanders.check(plan.enrolments, plan.effective_values, cluster),
        *values.check_toolkit_change(plan.effective_values, plan.chart_version, cluster),
    ]
    work = [step for step in plan.work if step.host.facts and step.host.node in cluster.nodes]
    for step in work:
        findings += losses.check_baseline(step, cluster)
        if step.needs_cleaning:
            findings += supply.check(step, plan, cluster)
            findings += purge.check(step)
            findings += losses.check(step, plan, cluster)
    if work:
        findings += assumptions.check(work, plan, cluster)
        findings += runtime.check(work, plan, cluster)
    return apply_waivers(findings, plan.choices.waive)


def check_drains(
    plans: Iterable[NodePlan], choices: Choices, cluster: Cluster, controller_boot_id: str = ""
) -> list[Finding]:
    """What any job that drains and reboots nodes must know: identity, the drain and the control plane."""
    steps = list(plans)
    findings = [
        *_check_hosts(steps, choices, cluster),
        *drain.check(_to_drain(steps, cluster), choices, cluster, controller_boot_id),
    ]
    return apply_waivers(findings, choices.waive)


def _to_drain(steps: Iterable[NodePlan], cluster: Cluster) -> list[NodePlan]:
    return [
        step
        for step in steps
        if step.action not in (SKIP, DISCARD) and step.needs_cleaning and step.host.node in cluster.nodes
    ]


def _check_hosts(steps: Sequence[NodePlan], choices: Choices, cluster: Cluster) -> Iterator[Finding]:
    yield from access.check_reads(cluster)
    wanted = [step for step in steps if not {step.host.name, step.host.node} & set(choices.skip_nodes)]
    for step in wanted:
        host, node = step.host, cluster.nodes.get(step.host.node or "")
        if host.error or not host.facts:
            # Without its facts, only the Node can tell that a host has no work left.
            idle = step.action == SKIP and node is not None and node.phase == label.DONE
            yield access.unreachable(host, WARNING if idle else "")
        elif step.action != SKIP or (node is None and host.has_host_driver):
            in_flight = step.action != MIGRATE and node is not None and drain.is_out(node, cluster)
            yield from access.check_identity(host, cluster, may_have_rebooted=in_flight)
    working = {step.host.node for step in wanted if step.action != SKIP}
    yield from access.check_shared_nodes(step.host for step in wanted if step.host.node in working)
