# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What is checked before a migration's first cordon."""

from __future__ import annotations

from ...cluster.plan import MigrationPlan
from ...cluster.survey import Cluster
from ...model.finding import Finding
from . import assumptions, bystanders, losses, purge, runtime, supply, values


def check_migration(plan: MigrationPlan, cluster: Cluster) -> list[Finding]:
    """The refusals and warnings that only a migration has.

    Without a usable chart the plan has no values, and the rules that judge them are left out.
    """
    findings = [
        *bystanders.check(plan.enrolments, plan.effective_values, cluster),
        *values.check_toolkit_change(plan.effective_values, plan.chart_version, cluster),
    ]
    work = [step for step in plan.work if step.host.facts and step.host.node in cluster.nodes]
    for step in work:
        findings += losses.check_baseline(step, cluster)
        if step.drains:
            findings += supply.check(step, plan, cluster)
            findings += purge.check(step)
            findings += losses.check(step, plan, cluster)
    if work:
        findings += assumptions.check(work, plan, cluster)
        findings += runtime.check(work, plan, cluster)
    return findings
