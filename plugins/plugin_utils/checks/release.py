# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What speaks against a change to the operator's release."""

from __future__ import annotations

from ..cluster.survey import Cluster
from ..kube.values import lookup
from ..model.finding import Finding
from ..operator.drivers import Operands
from ..operator.release import ReleasePlan
from ..operator.settings import OperatorSettings
from ..operator.stray_patch import patches_at_risk
from ..state import labels as label
from . import run_kinds as kinds
from .misspelt import check_values
from .refusals.losses import ISOLATION
from .rollout_kinds import PATCH_LOST


def _check_patches(release: ReleasePlan, cluster: Cluster) -> list[Finding]:
    if not (release.installed and release.changed and cluster.policy):
        return []
    fields = patches_at_risk(release.installed, (cluster.policy, *cluster.drivers), release.effective)
    return [PATCH_LOST(None, evidence=fields)] if fields else []


def _check_namespace(release: ReleasePlan, cluster: Cluster) -> list[Finding]:
    others = [pod.title for pod in cluster.pods if pod.namespace == release.namespace]
    if release.installed or release.pod_security in ("", "privileged") or not others:
        return []
    summary = f"The namespace {release.namespace} enforces the level {release.pod_security}, and would get privileged."
    return [ISOLATION(None, summary, others, fix="Name a namespace of its own in gpu_operator_namespace.")]


def check_deployment(release: ReleasePlan, cluster: Cluster) -> list[Finding]:
    """For every playbook that deploys the release."""
    return [
        *check_values(release.unknown),
        *(kinds.VALUE_CHOSEN(None, str(choice)) for choice in release.chosen),
        *_check_patches(release, cluster),
        *_check_namespace(release, cluster),
    ]


def check_release(release: ReleasePlan, cluster: Cluster, settings: OperatorSettings) -> list[Finding]:
    findings = check_deployment(release, cluster)
    version = lookup(release.values, "driver.version")
    if settings.driver_owner == "operator" and not (version or release.by_groups):
        findings.append(kinds.DRIVER_VERSION_MISSING(None))
    needed = {"driver": settings.driver_owner == "operator", "toolkit": True, "devicePlugin": True}
    wrong = [key for key, on in needed.items() if lookup(release.effective, f"{key}.enabled") != on]
    if wrong:
        findings.append(
            kinds.OPERAND_SWITCHED(None, evidence=[f"{key}.enabled must be {needed[key]}" for key in wrong])
        )
    if release.installed and release.changes_chart:
        evidence = [f"installed: {release.installed.chart_version}", f"asked for: {release.chart.version}"]
        findings.append(kinds.CHART_VERSION_DIFFERS(None, evidence=evidence))
    # Changed settings would restart the driver on every node that has been handed over, past our limit.
    serving = [
        name
        for name, node in cluster.nodes.items()
        if cluster.runs_operator_driver(name) and node.phase not in label.OUT_OF_SERVICE
    ]
    operands = Operands.of(cluster.daemonsets)
    in_use = {operands.source_running(cluster.pods_on(name)) for name in serving}
    changed = [*release.changed_driver_values(), *(f"group {g}" for g in release.groups.restarting if g in in_use)]
    if serving and changed:
        findings.append(kinds.DRIVERS_WOULD_RESTART(None, evidence=[*changed, f"on {', '.join(sorted(serving)[:5])}"]))
    return findings
