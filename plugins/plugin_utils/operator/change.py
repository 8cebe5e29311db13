# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a playbook asks of the operator, and the drivers that it will run afterwards."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..cluster.controller import operator_namespace
from ..cluster.survey import Cluster
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ClusterError
from ..kube.helm import Helm
from ..kube.values import lookup, merge, tree
from ..model import owner
from ..model.hosts import Host, match_nodes
from ..model.node import Node
from ..model.sharing import Sharing
from ..model.workloads import release_of
from ..state.holds import HOLD
from .driver_groups import GroupPlan
from .driver_settings import Group
from .drivers import POLICY, Sources, sources_of
from .release import ReleasePlan, amended, plan_release, release_as_it_runs, with_values
from .settings import STRATEGY, OperatorSettings, mirrored_image

# In the release's own values, so that a run which is killed can't leave the pause without the note.
_PAUSED = "gpuopsPausedUpdateStrategy"
_UNSET = "default"
_DRIVER_ONLY = ("driver.version", "driver.upgradePolicy.")


@dataclass(frozen=True)
class Change:
    namespace: str
    release: ReleasePlan | None = None
    patches: dict[str, str] = field(default_factory=dict)  # new versions for the sources that Helm doesn't own
    labels: dict[str, dict[str, str]] = field(default_factory=dict)  # what each node lacks of its group's selector
    only: tuple[str, ...] | None = None  # the sources whose nodes take part; None: all nodes do
    by_group: bool = False  # the user has named those

    @property
    def groups(self) -> GroupPlan:
        return self.release.groups if self.release else GroupPlan()

    @property
    def changed(self) -> bool:
        return bool(self.patches or self.groups.changed or (self.release and self.release.changed))

    @property
    def diffs(self) -> list[Object]:
        return self.release.diffs if self.release else []

    @property
    def new_chart(self) -> bool:
        return bool(self.release and self.release.installed and self.release.changes_chart)

    @property
    def may_restart_operands(self) -> bool:
        return self.new_chart or any(not name.startswith(_DRIVER_ONLY) for name in self._changed_values)

    @property
    def may_change_slices(self) -> bool:
        """Whether a node with MIG slices may get others, or offer none."""
        strategy = self.release and Sharing.of_operator(self.release.effective, {}).mig_strategy
        changed = ("migManager.config.", *(("mig.", "devicePlugin.env") if strategy == "none" else ()))
        return any(name.startswith(changed) for name in self._changed_values)

    @property
    def changes_plugin_config(self) -> bool:
        return any(name.startswith("devicePlugin.config.data") for name in self._changed_values)

    @property
    def _changed_values(self) -> list[str]:
        return self.release.changed_values() if self.release else []

    def restart_causes(self, source: str, cluster: Cluster) -> list[str]:
        """Why the operator will want to restart the drivers of that source. Empty: it won't."""
        causes = ["the chart version"] if self.new_chart else []
        if self.release:
            owned = is_helms(source, cluster)
            causes += [name for name in self.release.changed_driver_values() if owned or name.startswith("hostPaths.")]
        if source in self.groups.restarting:
            before, after = self.groups.existing[source]["spec"], self.groups.wanted[source]
            causes += sorted(key for key in {*before, *after} if before.get(key) != after.get(key))
        return [*causes, "version"] if source in self.patches else causes

    def sources(self, cluster: Cluster) -> Sources:
        """With the groups that are to be removed once their nodes have left."""
        found = sources_of(cluster.policy, cluster.drivers) if self.release is None else self._of_release(cluster)
        return {name: merge(spec, tree({"version": self.patches.get(name)})) for name, spec in found.items()}

    def by_groups(self, cluster: Cluster) -> bool:
        """Whether the operator's drivers come from NVIDIADrivers afterwards."""
        driver = (
            lookup(self.release.effective, "driver", {}) if self.release else lookup(cluster.policy, "spec.driver", {})
        )
        mode = lookup(driver, "nvidiaDriverCRD.enabled") or driver.get("useNvidiaDriverCRD")
        return bool(driver.get("enabled", True) and mode)

    def labelled(self, node: Node) -> Node:
        return replace(node, labels={**node.labels, **self.labels[node.name]}) if node.name in self.labels else node

    def _of_release(self, cluster: Cluster) -> Sources:
        driver = lookup(self.release.effective if self.release else {}, "driver", {})
        mode = driver.get("nvidiaDriverCRD") or {}
        if not driver.get("enabled") or not mode.get("enabled"):
            return {POLICY: driver} if driver.get("enabled") else {}
        names = ((d["metadata"]["name"], d["spec"]) for d in cluster.drivers)
        sources = {name: spec for name, spec in names if not is_helms(name, cluster)}
        if mode.get("deployDefaultCR"):
            fallback = any(
                lookup(d, "spec.default") for d in cluster.drivers if is_helms(d["metadata"]["name"], cluster)
            )
            sources["default"] = {**driver, "nodeSelector": mode.get("nodeSelector") or {}, "default": fallback}
        return {**sources, **self.groups.wanted}


def is_helms(source: str, cluster: Cluster) -> bool:
    """Whether the operator's own release makes it."""
    found = next((d for d in cluster.drivers if d["metadata"]["name"] == source), None) if source else cluster.policy
    release = cluster.operator_release
    if release and cluster.reconciler(owner.POLICY):
        return not source or (
            source == "default" and lookup(release.values, "driver.nvidiaDriverCRD.deployDefaultCR", False)
        )
    return bool(found and release and release_of(found) == (release.namespace, release.name))


def title_of_source(source: str) -> str:
    """As the cluster's owners know it."""
    return owner.title_of("NVIDIADriver", source) if source else owner.POLICY


def namespace_of(cluster: Cluster) -> str:
    if cluster.policy is None:
        raise ClusterError("The cluster has no ClusterPolicy, so no GPU Operator. Run `install` or `migrate` first.")
    return operator_namespace(cluster.policy, cluster.pods) or "gpu-operator"


@dataclass(frozen=True)
class ChangePlanner:
    api: Api
    helm: Helm
    cluster: Cluster
    hosts: Sequence[Host]
    cache: Path

    def install(self, settings: OperatorSettings) -> Change:
        groups = tuple(_with_version(group, settings) for group in settings.groups)
        release = plan_release(self.api, self.helm, self.cluster, replace(settings, groups=groups), self.cache)
        labels = group_labels(settings.groups, self.hosts, self.cluster.nodes)
        return self._pausing(Change(release.namespace, release, labels=labels))

    def groups(self, settings: OperatorSettings) -> Change:
        namespace = namespace_of(self.cluster)
        if not settings.groups:
            raise ClusterError("gpu_driver_groups is empty. Give each group a name, a nodeSelector and a version.")
        repository = tree({"repository": mirrored_image(settings.driver_repository, settings.registry_mirrors)})
        groups = [_with_version(replace(g, spec={**repository, **g.spec}), settings) for g in settings.groups]
        release = self._release(settings, {}, groups)
        return self._pausing(Change(namespace, release, labels=group_labels(groups, self.hosts, self.cluster.nodes)))

    def versions(self, settings: OperatorSettings, versions: Mapping[str, str]) -> Change:
        """Each change goes where it lasts."""
        sources = sources_of(self.cluster.policy, self.cluster.drivers)
        by_helm = next((version for name, version in versions.items() if is_helms(name, self.cluster)), None)
        patches = {
            name: version
            for name, version in versions.items()
            if not is_helms(name, self.cluster) and sources[name].get("version") != version
        }
        release = self._release(settings, tree({"driver.version": by_helm})) if by_helm else None
        return Change(namespace_of(self.cluster), release, patches, only=tuple(versions))

    def _pausing(self, change: Change) -> Change:
        """Through Git the pause of the operands comes in the same commit. It stays, or it would take a second."""
        release = change.release
        if not (release and release.owner and release.installed and change.may_restart_operands):
            return change
        held = any(HOLD in node.annotations for node in self.cluster.nodes.values())
        if release.changed_values() == [STRATEGY] and not (held or change.new_chart):
            return change
        values = merge(release.values, tree({STRATEGY: "OnDelete"}))
        return replace(change, release=with_values(self.api, self.helm, self.cluster, release, values))

    def _release(self, settings: OperatorSettings, values: Object, groups: Sequence[Group] = ()) -> ReleasePlan:
        found = release_as_it_runs(self.api, self.helm, self.cluster, replace(settings, chart_version=""), self.cache)
        return amended(self.api, self.helm, self.cluster, found, merge(found.running, values), groups)


def _with_version(group: Group, settings: OperatorSettings) -> Group:
    return replace(group, spec={**tree({"version": settings.driver_version}), **group.spec})


def chosen_sources(cluster: Cluster, groups: Collection[str]) -> list[str]:
    namespace_of(cluster)
    sources = sources_of(cluster.policy, cluster.drivers)
    if not sources:
        raise ClusterError(
            "This operator runs no driver, so there is none to upgrade. `repair` changes the version of a host's "
            "driver, and `migrate` hands it to the operator."
        )
    if unknown := [name for name in groups if name not in sources]:
        known = ", ".join(sorted(filter(None, sources))) or "none: the ClusterPolicy runs the one driver"
        raise ClusterError(f"gpu_upgrade_groups names {', '.join(unknown)}. The cluster's groups are {known}.")
    return sorted(groups or sources)


def group_labels(
    groups: Sequence[Group], hosts: Sequence[Host], nodes: Mapping[str, Node]
) -> dict[str, dict[str, str]]:
    """A group names its nodes as the cluster or as the inventory does."""
    members = [(group, name) for group in groups for name in group.nodes]
    names = [name for _unused, name in members]
    node_of = {host.name: host.node for host in (*match_nodes(map(Host, names), nodes), *hosts)}
    lacking: dict[str, dict[str, str]] = {}
    taken: dict[str, str] = {}
    for group, name in members:
        node = nodes.get(node_of[name] or name)
        if node is None:
            raise ClusterError(f"The driver group {group.name} names {name}, which is no Node of this cluster.")
        if taken.setdefault(node.name, group.name) != group.name:
            raise ClusterError(f"{node.name} is among the nodes of both {taken[node.name]} and {group.name}.")
        if labels := {key: value for key, value in group.selector.items() if node.labels.get(key) != value}:
            lacking[node.name] = labels
    return lacking


def patch_version(api: Api, cluster: Cluster, source: str, version: str) -> None:
    if source:
        api.patch(f"{paths.NVIDIA_DRIVERS}/{source}", tree({"spec.version": version}))
    else:
        name = lookup(cluster.policy, "metadata.name")
        api.patch(f"{paths.CLUSTER_POLICIES}/{name}", tree({"spec.driver.version": version}))


def is_paused(values: Object) -> bool:
    return _PAUSED in values


def paused(values: Object) -> Object:
    """Toolkit, plugin and validator would otherwise restart on serving nodes, each at its own pace."""
    strategy = lookup(values, STRATEGY, _UNSET)
    return values if strategy == "OnDelete" else merge(values, tree({STRATEGY: "OnDelete", _PAUSED: strategy}))


def resumed(values: Object) -> Object:
    restored = merge(values, tree({STRATEGY: values[_PAUSED]}))
    if restored.pop(_PAUSED) == _UNSET:
        del restored["daemonsets"]["updateStrategy"]
    return {key: value for key, value in restored.items() if (key, value) != ("daemonsets", {})}
