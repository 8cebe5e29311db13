# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The plan of a migration or a rollback: reads what the pure deciders need, and puts their answers together."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...checks import run_kinds as kinds
from ...checks.catalogue import apply_waivers
from ...checks.refusals import check_drains, check_migration
from ...checks.refusals.assumptions import RIGHTS
from ...checks.refusals.losses import check_processes
from ...checks.release import check_release
from ...cluster.enrolment import Known, plan_enrolments
from ...cluster.plan import MIGRATE, ROLL_BACK, SKIP, Choices, MigrationPlan, NodePlan
from ...cluster.rights import missing_rights
from ...cluster.survey import Cluster
from ...engine import order
from ...engine.start import check_settings, check_user_checks, controller_boot_id, read_with_hosts
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.chart import fetch_chart
from ...kube.errors import ClusterError
from ...kube.helm import Helm
from ...model.finding import Finding
from ...model.hosts import Host
from ...model.lookup import own_gpus
from ...operator.release import ReleasePlan, rehearse_release
from ...operator.settings import OperatorSettings
from ...operator.standalone import plugins_to_save
from ...operator.trial import FirstPull
from ...state import labels as label
from ...state.turns import unavailable_limit
from . import decisions
from .cluster_steps import standalone_chart
from .groups import plan_grouping
from .inherited import inherit
from .systems import check_systems, first_pulls

_OWN_TURNS = ("migrate", "rollback")


@dataclass(frozen=True)
class CheckedPlan:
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

    def migration(self, given: Sequence[Host], checks: Sequence[Any]) -> CheckedPlan:
        cluster, hosts = read_with_hosts(self.api, given, self.choices)
        plan = self._plan(order.plan_nodes(hosts, cluster, self.choices, decisions.decide_migration), cluster)
        findings = [
            *order.check_turns(plan.nodes, cluster, self.choices, self.inventory),
            *check_user_checks(self.api, checks),
        ]
        findings += order.check_foreign_turns(plan.nodes, cluster, self.choices, _OWN_TURNS)
        findings += check_settings(hosts, self.settings.driver_owner)
        findings += _owner_changes(cluster, self.settings.driver_owner)
        unfinished = cluster.record is not None and not cluster.record.finished
        if not (plan.work or unfinished) or cluster.forbidden:
            return self._with_findings(plan, cluster, findings + check_migration(plan, cluster))

        starting = [p.host for p in plan.nodes if p.action != SKIP and p.host.facts and _untouched(p, cluster)]
        inheritance = inherit(cluster, starting, self.settings, self._config_map)
        known = {p.host.node: _known(p, inheritance.mig_profiles) for p in plan.nodes if p.host.node and _takes_part(p)}
        release = None
        try:
            release = inheritance.inherited.plan(self.api, self.helm, cluster, self.settings, self.cache)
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
        findings += [kinds.VALUE_CHOSEN(None, str(choice)) for choice in inheritance.chosen]
        findings += [*inheritance.findings, *check_migration(plan, foreseen)]
        findings += check_systems(plan, cluster)
        begin = {
            "known": {name: asdict(k) for name, k in known.items()},
            "carried": asdict(inheritance.inherited),
            "first_pulls": [asdict(pull) for pull in pulls],
        }
        finishing = unfinished and all(node.phase in (None, label.DONE) for node in cluster.nodes.values())
        has_work = bool(plan.enrolments) or finishing or release is None or release.changed or release.groups.changed
        return replace(
            self._with_findings(plan, cluster, findings),
            cluster_has_work=has_work,
            release=release,
            begin=begin,
            first_pulls=pulls,
        )

    def rollback(self, given: Sequence[Host], checks: Sequence[Any] = ()) -> CheckedPlan:
        cluster, hosts = read_with_hosts(self.api, given, self.choices)
        plan = self._plan(order.plan_nodes(hosts, cluster, self.choices, decisions.decide_rollback), cluster)
        findings = order.check_turns(plan.nodes, cluster, self.choices, self.inventory)
        findings += order.check_foreign_turns(plan.nodes, cluster, self.choices, _OWN_TURNS)
        findings += [*check_settings(hosts), *check_user_checks(self.api, checks)]
        drained = [p for p in plan.work if p.action in (ROLL_BACK, MIGRATE)]
        findings += [found for p in drained if p.needs_cleaning for found in check_processes(p.host, self.choices)]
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
        return replace(self._with_findings(plan, cluster, findings), cluster_has_work=record is not None and all_back)

    def _plan(self, nodes: tuple[NodePlan, ...], cluster: Cluster) -> MigrationPlan:
        gpu_nodes = set(cluster.gpu_nodes) | {plan.host.node for plan in nodes if plan.host.node}
        return MigrationPlan(
            choices=self.choices,
            nodes=nodes,
            limit=unavailable_limit(self.choices.max_unavailable, len(gpu_nodes)),
            missing_rights=tuple(missing_rights(self.api)),
            controller_boot_id=controller_boot_id(),
        )

    def _with_findings(self, plan: MigrationPlan, cluster: Cluster, findings: list[Finding]) -> CheckedPlan:
        return CheckedPlan(plan, cluster, apply_waivers(findings, self.choices.waive))

    def _config_map(self, namespace: str, name: str) -> dict[str, str] | None:
        found = self.api.find(paths.of("configmaps", namespace, name))
        return found.get("data", {}) if found else None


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
    corrects_record = plan.reason == decisions.MIGRATED and plan.host.expected_resources is not None
    return plan.action != SKIP or plan.reason == decisions.NO_HOST_DRIVER or corrects_record


def _known(plan: NodePlan, mig_profiles: dict[str, str]) -> Known:
    driverless = plan.reason == decisions.NO_HOST_DRIVER
    profile = mig_profiles.get(str(plan.host.node))
    layout = [list(gpu.get("mig_devices") or ()) for gpu in own_gpus(plan.host)] if profile else []
    return Known(driverless, plan.resources, plan.host.driver_version, profile, layout)


def _way_back_problems(plan: NodePlan, cluster: Cluster) -> list[Finding]:
    if not plan.needs_cleaning:
        return []
    record = cluster.nodes[str(plan.host.node)].record
    if not (plan.host.rehearsal.get("exists") and (record is None or record.way_back)):
        return [kinds.SNAPSHOT_MISSING(plan.host.node)]
    return [
        Finding(problem["id"], "error", plan.host.node, problem["summary"], tuple(problem["evidence"]), problem["fix"])
        for problem in plan.host.rehearsal["problems"]
    ]
