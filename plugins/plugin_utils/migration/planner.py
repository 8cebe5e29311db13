# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The plan of a migration or a rollback: reads what the pure deciders need, and puts their answers together."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...module_utils._cluster import labels as label
from ...module_utils._cluster import paths
from ...module_utils._cluster.api import Api, Object
from ...module_utils._cluster.chart import fetch_chart
from ...module_utils._cluster.cluster_steps import standalone_chart
from ...module_utils._cluster.enrolment import Known, plan_enrolments
from ...module_utils._cluster.errors import ClusterError
from ...module_utils._cluster.helm import Helm
from ...module_utils._cluster.operator_release import ReleasePlan, rehearse_release
from ...module_utils._cluster.operator_values import OperatorSettings
from ...module_utils._cluster.rights import missing_rights
from ...module_utils._cluster.standalone import plugins_to_save
from ...module_utils._cluster.survey import Cluster, read_cluster
from ...module_utils._cluster.trial import FirstPull
from ...module_utils._cluster.turns import unavailable_limit
from ...module_utils._cluster.user_checks import UserCheck, selected_objects
from ...module_utils._cluster.values import lookup
from ...module_utils._cluster.waiting import node_states
from ..findings import Finding, apply_waivers, check_drains, check_migration
from ..findings import run_kinds as kinds
from ..findings.lookup import own_gpus
from ..findings.refusals.assumptions import RIGHTS
from ..hosts import Host, match_nodes
from ..rollout.checks import check_patches
from ..rollout.drivers import Operands
from . import order
from .carry import carry_over
from .groups import plan_grouping
from .model import MIGRATE, ROLL_BACK, SKIP, Choices, MigrationPlan, NodePlan
from .systems import check_systems, first_pulls

_KUBELET_SECONDS = 60
_OWN_TURNS = ("migrate", "rollback")


@dataclass(frozen=True)
class Outlook:
    """A plan, what speaks against it, and what the later steps need of it."""

    plan: MigrationPlan
    cluster: Cluster
    findings: list[Finding]
    cluster_has_work: bool = False
    release: ReleasePlan | None = None
    begin: Object = field(default_factory=dict)
    first_pulls: Sequence[FirstPull] = ()


@dataclass
class Planner:
    api: Api
    helm: Helm
    settings: OperatorSettings
    choices: Choices
    plugin_chart: str
    cache: Path
    inventory: Collection[str]

    def migration(self, given: Sequence[Host], checks: Sequence[Any]) -> Outlook:
        cluster, hosts = read_with_hosts(self.api, given, self.choices)
        plan = self._plan(order.plan_nodes(hosts, cluster, self.choices, order.decide_migration), cluster)
        findings = [*order.check_turns(plan.nodes, cluster, self.choices, self.inventory), *self._bad_checks(checks)]
        findings += order.check_foreign_turns(plan.nodes, cluster, self.choices, _OWN_TURNS)
        findings += order.check_settings(hosts, self.settings.driver_owner)
        findings += _owner_changes(cluster, self.settings.driver_owner)
        unfinished = cluster.record is not None and not cluster.record.finished
        if not (plan.work or unfinished) or cluster.forbidden:
            return self._outlook(plan, cluster, findings + check_migration(plan, cluster))

        starting = [p.host for p in plan.nodes if p.action != SKIP and p.host.facts and _untouched(p, cluster)]
        carry = carry_over(cluster, starting, self.settings, self._config_map)
        known = {p.host.node: _known(p, carry.mig_profiles) for p in plan.nodes if p.host.node and _takes_part(p)}
        release = None
        try:
            release = carry.carried.plan(self.api, self.helm, cluster, self.settings, self.cache)
            rehearse_release(self.api, self.helm, release)
            for plugin in plugins_to_save(cluster, ()):
                standalone_chart(self.helm, self.plugin_chart, plugin, self.cache)
        except ClusterError as error:
            findings.append(kinds.CHART_UNUSABLE(None, evidence=str(error).splitlines()))
        foreseen, pulls = cluster, []
        if release:
            working = [p.host.node for p in plan.work if p.host.node]
            grouping = plan_grouping(self.settings.groups, release, cluster, hosts, working)
            known = {name: replace(k, group_labels=grouping.labels.get(name, {})) for name, k in known.items()}
            plan = replace(
                plan, chart_version=release.chart.version, values=release.values, effective_values=release.effective
            )
            plan, foreseen = replace(plan, groups=grouping.versions), grouping.cluster
            findings += [*check_release(release, cluster, self.settings), *grouping.findings]
            pulls = first_pulls(plan, release, foreseen)
        plan = replace(plan, enrolments=tuple(plan_enrolments(cluster, known, self.settings.driver_owner)))
        findings += [kinds.VALUE_CHOSEN(None, str(choice)) for choice in carry.chosen]
        findings += [*carry.findings, *check_migration(plan, foreseen)]
        findings += check_systems(plan, cluster)
        begin = {
            "known": {name: asdict(k) for name, k in known.items()},
            "carried": asdict(carry.carried),
            "first_pulls": [asdict(pull) for pull in pulls],
        }
        finishing = unfinished and all(node.phase in (None, label.DONE) for node in cluster.nodes.values())
        has_work = bool(plan.enrolments) or finishing or release is None or release.changed or release.groups.changed
        return replace(
            self._outlook(plan, cluster, findings),
            cluster_has_work=has_work,
            release=release,
            begin=begin,
            first_pulls=pulls,
        )

    def rollback(self, given: Sequence[Host]) -> Outlook:
        cluster, hosts = read_with_hosts(self.api, given, self.choices)
        plan = self._plan(order.plan_nodes(hosts, cluster, self.choices, order.decide_rollback), cluster)
        findings = order.check_turns(plan.nodes, cluster, self.choices, self.inventory)
        findings += order.check_foreign_turns(plan.nodes, cluster, self.choices, _OWN_TURNS)
        drained = [p for p in plan.work if p.action in (ROLL_BACK, MIGRATE)]
        findings += check_drains(drained, self.choices, cluster, plan.controller_boot_id)
        findings += [found for p in plan.work if p.action == ROLL_BACK for found in _way_back_problems(p, cluster)]
        if plan.missing_rights:
            findings.append(RIGHTS(None, evidence=plan.missing_rights))
        record, release = cluster.record, cluster.operator_release
        if record and record.adopted_values is not None and release:
            try:
                fetch_chart(self.helm, self.settings.chart, release.chart, release.chart_version, self.cache)
            except ClusterError as error:
                findings.append(kinds.CHART_UNUSABLE(None, evidence=str(error).splitlines(), severity="warning"))
        all_back = all(node.phase in (None, label.PENDING) for node in cluster.nodes.values())
        return replace(self._outlook(plan, cluster, findings), cluster_has_work=record is not None and all_back)

    def _plan(self, nodes: tuple[NodePlan, ...], cluster: Cluster) -> MigrationPlan:
        gpu_nodes = set(cluster.gpu_nodes) | {plan.host.node for plan in nodes if plan.host.node}
        return MigrationPlan(
            choices=self.choices,
            nodes=nodes,
            limit=unavailable_limit(self.choices.max_unavailable, len(gpu_nodes)),
            missing_rights=tuple(missing_rights(self.api)),
            controller_boot_id=controller_boot_id(),
        )

    def _outlook(self, plan: MigrationPlan, cluster: Cluster, findings: list[Finding]) -> Outlook:
        return Outlook(plan, cluster, apply_waivers(findings, self.choices.waive))

    def _config_map(self, namespace: str, name: str) -> dict[str, str] | None:
        found = self.api.find(paths.of("configmaps", namespace, name))
        return found.get("data", {}) if found else None

    def _bad_checks(self, checks: Sequence[Any]) -> list[Finding]:
        findings = []
        for given in checks:
            try:
                selected_objects(self.api, UserCheck.parse(given))
            except ClusterError as error:
                findings.append(kinds.CHECK_INVALID(None, evidence=str(error).splitlines()))
        return findings


def read_with_hosts(api: Api, given: Sequence[Host], choices: Choices) -> tuple[Cluster, list[Host]]:
    """A host that an interrupted run has just rebooted is back before its kubelet has said so."""
    cluster = read_cluster(api)
    hosts = match_nodes(given, cluster.nodes)
    out = order.nodes_out(cluster) - order.set_aside(hosts, choices)
    late = [h for h in hosts if h.node in out and h.facts and h.facts["boot_id"] != cluster.nodes[h.node].boot_id]
    for host in late:
        any(node.boot_id == host.facts["boot_id"] for node in node_states(api, str(host.node), _KUBELET_SECONDS))
    return read_cluster(api) if late else cluster, hosts


def controller_boot_id() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def check_release(release: ReleasePlan, cluster: Cluster, settings: OperatorSettings) -> list[Finding]:
    findings = [kinds.VALUE_UNKNOWN(None, warning) for warning in release.warnings]
    findings += [kinds.VALUE_CHOSEN(None, str(choice)) for choice in release.chosen]
    findings += check_patches(release, cluster)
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


def _owner_changes(cluster: Cluster, wanted: str) -> list[Finding]:
    """The one change that can work: from the host to the operator, once the first migration is over for good."""
    if cluster.record is None or cluster.record.driver_owner == wanted:
        return []
    records = (node.record for node in cluster.nodes.values() if node.record)
    over = wanted == "operator" and cluster.record.finished and not any(record.way_back for record in records)
    evidence = [f"recorded: {cluster.record.driver_owner}", f"gpu_driver_owner: {wanted}"]
    return [] if over else [kinds.OWNER_CHANGED(None, evidence=evidence)]


def _untouched(plan: NodePlan, cluster: Cluster) -> bool:
    return plan.host.node is not None and (
        plan.action == MIGRATE or cluster.nodes[plan.host.node].phase == label.PENDING
    )


def _takes_part(plan: NodePlan) -> bool:
    corrects_record = plan.reason == order.MIGRATED and plan.host.expected_resources is not None
    return plan.action != SKIP or plan.reason == order.NO_HOST_DRIVER or corrects_record


def _known(plan: NodePlan, mig_profiles: dict[str, str]) -> Known:
    driverless = plan.reason == order.NO_HOST_DRIVER
    profile = mig_profiles.get(str(plan.host.node))
    layout = [list(gpu.get("mig_devices") or ()) for gpu in own_gpus(plan.host)] if profile else []
    return Known(driverless, plan.resources, plan.host.driver_version, profile, layout)


def _way_back_problems(plan: NodePlan, cluster: Cluster) -> list[Finding]:
    if not plan.needs_cleaning:
        return []
    record = cluster.nodes[str(plan.host.node)].record
    if not (plan.host.rehearsal.get("exists") and record and record.way_back):
        return [kinds.SNAPSHOT_MISSING(plan.host.node)]
    return [
        Finding(problem["id"], "error", plan.host.node, problem["summary"], tuple(problem["evidence"]), problem["fix"])
        for problem in plan.host.rehearsal["problems"]
    ]
