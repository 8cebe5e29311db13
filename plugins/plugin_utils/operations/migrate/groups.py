# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Driver groups in a migration. A node gets its group's labels only as it is handed over: until then the operator
would make and delete the group's DaemonSet over and over, and from v26.7.0 only the lifted fence makes it look."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ...checks import rollout_kinds as kinds
from ...checks.groups import check_groups
from ...cluster.survey import Cluster
from ...model.finding import Finding
from ...model.hosts import Host
from ...operator.change import Change, group_labels
from ...operator.driver_groups import driver_object
from ...operator.driver_settings import Group
from ...operator.drivers import source_of
from ...operator.release import ReleasePlan
from ...state.labels import Phase


@dataclass(frozen=True)
class Grouping:
    labels: dict[str, dict[str, str]]  # what each node gets at its hand-over
    cluster: Cluster  # with the groups and the labels in place
    versions: dict[str, tuple[str, str]]  # each node's group, and that one's driver
    findings: list[Finding]


def plan_grouping(
    groups: Sequence[Group], release: ReleasePlan, cluster: Cluster, hosts: Sequence[Host], working: Collection[str]
) -> Grouping:
    """`working` are the nodes that this run hands over."""
    if not release.by_groups:
        return Grouping({}, cluster, {}, [])
    recorded = {name: node.record.group_labels for name, node in cluster.nodes.items() if node.record}
    waiting = {name: labels for name, labels in recorded.items() if cluster.nodes[name].phase != Phase.DONE}
    change = Change(release.namespace, release, labels={**waiting, **group_labels(groups, hosts, cluster.nodes)})
    sources = {name: spec for name, spec in change.sources(cluster).items() if name not in change.groups.to_remove}
    nodes = {name: change.labelled(node) for name, node in cluster.nodes.items()}
    group_of = {name: source_of(sources, nodes[name]) for name in working}

    findings = check_groups(change, cluster, {*cluster.gpu_nodes, *working}, movable=())
    findings += [kinds.NO_GROUP(name) for name, group in group_of.items() if group is None]
    early = {source_of(sources, cluster.nodes[name]) for name in working}
    served = {source_of(sources, node) for name, node in cluster.nodes.items() if cluster.runs_operator_driver(name)}
    if flapping := sorted(filter(None, early - served)):
        findings.append(kinds.GROUP_EARLY(None, evidence=flapping))
    return Grouping(
        labels=change.labels,
        cluster=replace(cluster, nodes=nodes, drivers=tuple(driver_object(*source) for source in sources.items())),
        versions={name: (group, str(sources[group].get("version"))) for name, group in group_of.items() if group},
        findings=findings,
    )
