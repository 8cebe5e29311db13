# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What is checked before a change to the operator, and before the first cordon."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ....module_utils._host.versions import version_key
from ...checks import rollout_kinds as kinds
from ...checks import run_kinds
from ...checks.driver_target import check_downgrade, check_driver_target
from ...checks.groups import check_groups
from ...checks.refusals import drain
from ...checks.refusals.assumptions import check_deployments, check_operator_version, check_runtime_extras, check_taints
from ...checks.refusals.losses import BASELINE
from ...checks.refusals.values import check_injection, check_mofed
from ...checks.release import check_deployment
from ...checks.tables import OPERATOR_RELEASES
from ...cluster import holds
from ...cluster.survey import Cluster
from ...kube.values import lookup
from ...model.finding import WARNING, Finding
from ...model.lookup import some
from ...model.selectors import GPU_TOLERATION
from ...operator.change import Change
from ...operator.chosen_values import running_injection
from ...operator.drivers import sources_of, title
from ...operator.images import operator_version
from ...operator.release import ReleasePlan
from ...operator.succession import plan_succession
from ...state.labels import Phase
from . import steps
from .steps import Scope, Step, as_host

_MAJOR_RELEASES = [version_key(release)[:2] for release in OPERATOR_RELEASES]
_SKIPPED = {steps.ON_THE_HOST: kinds.ON_THE_HOST, steps.NO_GROUP: kinds.NO_GROUP, steps.SKIP_LABEL: kinds.SKIP_LABEL}


def check_rollout(change: Change, cluster: Cluster, todo: Sequence[Step], scope: Scope) -> list[Finding]:
    findings = [*_check_restarts(change, cluster, todo), *_check_nodes(change, cluster, todo)]
    # After a rollback that had to keep the operator, the record stays open and the other nodes' version may change.
    begun = change.only is None or any(node.phase not in (None, Phase.PENDING) for node in cluster.nodes.values())
    if cluster.record and not cluster.record.finished and begun:
        fix = "Finish it with `migrate`, or roll it back."
        findings.append(kinds.NEEDS_MIGRATION(None, "A migration is under way.", fix=fix))
    elif change.only is None:  # a new version alone changes nothing of who serves the nodes
        findings += _check_takeover(change, cluster)
    if change.release:
        findings += [*_check_release(change.release), *check_deployment(change.release, cluster)]
        findings += check_runtime_extras(change.release.effective, cluster)
        findings += _check_values(change, change.release, cluster, todo)
    if change.changed or any(step.action in steps.TURNS for step in todo):
        findings += check_operator_version(
            change.release.chart.version if change.release else operator_version(cluster.policy)
        )
    if change.only is None:
        findings += _check_downgrades(change, cluster, todo)
    findings += _check_slices(change, cluster, todo, scope)
    switches = change.release.effective if change.release else lookup(cluster.policy, "spec", {})
    if not lookup(switches, "devicePlugin.enabled", True):
        findings.append(kinds.PLUGIN_OFF(None))
    movable = {step.node for step in todo if step.action != steps.SKIP}
    findings += check_groups(change, cluster, [step.node for step in todo], movable, plan_succession(change, cluster))
    findings += _check_taints(change, cluster, todo)

    hosts = {step.node: as_host(cluster.nodes[step.node], scope) for step in todo if step.action != steps.SKIP}
    sources = change.sources(cluster)
    for step in todo:
        if step.node in hosts and step.wanted and (step.running != step.wanted or step.drains):
            module = sources[str(step.source)].get("kernelModuleType")
            findings += check_driver_target(step.wanted, module, [hosts[step.node]])
    return [*findings, *(found for s in todo if s.drains for found in drain.check_unload(hosts[s.node], cluster))]


def unmet(step: Step) -> tuple[Finding, ...]:
    """Why a node that the user hasn't left out is skipped."""
    if step.action == steps.SKIP and step.reason == steps.FENCED:
        return (run_kinds.NOT_DONE(step.node, f"The node is skipped: {step.reason}."),)
    return (_SKIPPED[step.reason](step.node),) if step.action == steps.SKIP and step.reason in _SKIPPED else ()


def check_without_our_driver(todo: Sequence[Step]) -> list[Finding]:
    """The nodes that get no driver from the operator, as the user's settings have it."""
    kept = (step for step in todo if step.action != steps.SKIP and step.reason == steps.ON_THE_HOST)
    waiting = (step for step in todo if step.reason == steps.NO_GROUPS_YET)
    return [
        *(kinds.ON_THE_HOST(step.node, severity=WARNING) for step in kept),
        *(kinds.NO_GROUP(step.node, severity=WARNING) for step in waiting),
    ]


def check_version_is_used(version: str, change: Change, cluster: Cluster) -> list[Finding]:
    """Beside groups that all have versions, the one that the release has already is only a default for later ones."""
    release, used = change.release, {str(spec.get("version")) for spec in change.sources(cluster).values()}
    if not (version and used and release and release.installed and change.only is None):
        return []
    ignored = version not in {*used, lookup(release.installed.values, "driver.version")}
    return [
        kinds.VERSION_IGNORED(None, evidence=[f"{version} is asked for, and they have {some(sorted(used))}"])
    ] * ignored


def _check_downgrades(change: Change, cluster: Cluster, todo: Sequence[Step]) -> Iterator[Finding]:
    """Also on nodes outside the run. A version that the operator has been given already was decided on then."""
    given = sources_of(cluster.policy, cluster.drivers)
    for step in todo:
        is_new = step.action == steps.MOVE or given.get(str(step.source), {}).get("version") != step.wanted
        if is_new and cluster.runs_operator_driver(step.node):
            yield from check_downgrade(step.node, step.running, step.wanted)


def _check_taints(change: Change, cluster: Cluster, todo: Sequence[Step]) -> Iterator[Finding]:
    """A taint that came after a node's pods lets them run, and wouldn't let them come back."""
    values = change.release.effective if change.release else lookup(cluster.policy, "spec", {})
    if cluster.policy is None:
        yield from check_deployments(values, cluster)
    sources = change.sources(cluster)
    for step in (
        step for step in todo if step.action not in (steps.SKIP, steps.KEEP) or step.reason == steps.NO_GROUPS_YET
    ):
        own = sources[step.source].get("tolerations") or [] if step.source else None
        lists = {} if own is None else {f"the tolerations of {title(str(step.source))}": [GPU_TOLERATION, *own]}
        yield from check_taints(cluster.nodes[step.node], values, lists)


def _check_slices(change: Change, cluster: Cluster, todo: Sequence[Step], scope: Scope) -> Iterator[Finding]:
    if change.may_change_slices:
        for node in (cluster.nodes[step.node] for step in todo if step.action != steps.SKIP):
            if node.sliced and not as_host(node, scope).expected_resources:
                summary = "The change may give the node other MIG slices, so it has no count to be proven against."
                yield BASELINE(node.name, summary, fix="State what it must offer afterwards in gpu_expected_resources.")


def check_chart_step(installed: str, wanted: str) -> list[Finding]:
    before, after = _major(installed), _major(wanted)
    if before is None or after is None:
        return []
    evidence = [f"installed: {installed}", f"asked for: {wanted}"]
    if between := [f"v{year}.{month}" for year, month in _MAJOR_RELEASES if before < (year, month) < after]:
        return [kinds.RELEASE_SKIPPED(None, f"The upgrade would skip {', '.join(between)}.", evidence)]
    return (
        [kinds.CHART_DOWNGRADE(None, evidence=evidence)] if version_key(wanted)[:3] < version_key(installed)[:3] else []
    )


def _major(version: str) -> tuple[int, int] | None:
    found = re.match(r"v?(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else None


def _check_release(release: ReleasePlan) -> Iterator[Finding]:
    if lookup(release.effective, "driver.enabled") and not (
        release.by_groups or lookup(release.values, "driver.version")
    ):
        yield run_kinds.DRIVER_VERSION_MISSING(None)
    if release.installed:
        yield from check_chart_step(release.installed.chart_version, release.chart.version)


def _check_values(change: Change, release: ReleasePlan, cluster: Cluster, todo: Sequence[Step]) -> Iterator[Finding]:
    """A release reaches every node, also those that this run leaves alone."""
    before, sources = running_injection(cluster), change.sources(cluster)
    if release.changed and change.only is None:
        for name in sorted({*cluster.gpu_nodes, *(step.node for step in todo)}):
            yield from check_injection(cluster.nodes[name], before, release.effective, release.chart.version, cluster)
    running = sources_of(cluster.policy, cluster.drivers)
    for step in todo:
        driver = sources.get(str(step.source), {})
        if step.action != steps.SKIP and driver.get("rdma") != running.get(str(step.source), {}).get("rdma"):
            yield from check_mofed(cluster.nodes[step.node], driver, cluster)


def _check_takeover(change: Change, cluster: Cluster) -> Iterator[Finding]:
    if plugins := [daemonset.title for daemonset in cluster.standalone if daemonset.component == "plugin"]:
        summary = "A standalone device plugin runs here, and the operator's would compete with it on every node."
        yield kinds.NEEDS_MIGRATION(None, summary, plugins, fix="Use `migrate`, which hands the nodes over in turn.")
    elif serving := sorted(name for name, node in cluster.nodes.items() if steps.serves(node)):
        if cluster.policy is None:
            yield kinds.NEEDS_MIGRATION(None, evidence=[f"GPUs are offered already on {some(serving)}"])
            return
        for part in ("driver", "toolkit"):
            enabled = lookup(change.release.effective if change.release else {}, f"{part}.enabled")
            if enabled and not lookup(cluster.policy, f"spec.{part}.enabled", True):
                yield kinds.NEEDS_MIGRATION(None, evidence=[f"{part}.enabled would go from false to true"])


def _check_restarts(change: Change, cluster: Cluster, todo: Sequence[Step]) -> Iterator[Finding]:
    restarting = defaultdict(list)
    for step in todo:
        if step.action == steps.UPGRADE:
            restarting[str(step.source)].append(step.node)
    for source, names in restarting.items():
        if causes := change.restart_causes(source, cluster):
            yield kinds.DRIVERS_RESTART(None, f"The drivers of {title(source)} will restart, on {some(names)}.", causes)


def _check_nodes(change: Change, cluster: Cluster, todo: Sequence[Step]) -> Iterator[Finding]:
    for step in todo:
        node = cluster.nodes[step.node]
        if step.action != steps.SKIP and not node.ready:
            yield drain.NOT_READY(step.node, "The Node is not Ready.")
        elif step.action in steps.TURNS and step.node not in cluster.turns and holds.cordoned_by_others(node):
            yield kinds.CORDONED(step.node)
    on_host = [step for step in todo if step.reason == steps.ON_THE_HOST]
    if on_host and all(step.action == steps.SKIP for step in todo):
        summary = "No node of this run has a driver from the operator, so a new version would change nothing."
        yield kinds.ON_THE_HOST(
            None, summary, fix="Change the hosts' driver with `repair`, or hand it over with `migrate`."
        )
    elif change.only is not None and all(step.action == steps.SKIP for step in todo) and any(map(unmet, todo)):
        yield kinds.ROLLOUT_FAILED(None, "No node of this run would take the new version.")
