# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Changing the plugin while its DaemonSets replace no pod, and taking that back.

In a move to Helm, a label on each node says whether the plain DaemonSet may run there, the release's, or neither.
"""

from __future__ import annotations

import fcntl
from collections.abc import Iterable
from dataclasses import dataclass, replace

import yaml

from ...cluster.node_update import read_node, read_pods_on, update_node
from ...cluster.revisions import PLACEMENT, adopt_pods, outdated_pods
from ...cluster.survey import Cluster
from ...cluster.waiting import pod_states, wait_until_observed
from ...engine.tools import Tools
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.chart import untemplated_crds
from ...kube.errors import ClusterError, DeadlineError
from ...kube.releases import Release, read_release
from ...kube.values import merge
from ...model.node import gpu_resources
from ...model.workloads import DaemonSet, Pod
from ...operator import standalone
from ...state import labels as label
from ...state.plugin_change import PluginChange, delete_plugin_change, load_plugin_change, store_plugin_change
from . import manifest
from .release import OVERRIDDEN, PluginSettings, Wanted, standalone_daemonsets

_PAUSED = {"updateStrategy": {"type": "OnDelete"}}
_MANIFEST, _NEITHER = "manifest", "none"
_NOT_MOVED = {"key": label.PLUGIN_FROM, "operator": "In", "values": [_MANIFEST]}
_MOVED = {"key": label.PLUGIN_FROM, "operator": "DoesNotExist"}


@dataclass(frozen=True)
class Rollout:
    tools: Tools
    settings: PluginSettings
    wanted: Wanted

    @property
    def _api(self) -> Api:
        return self.tools.api

    def daemonsets(self) -> list[DaemonSet]:
        """The plugin's own, with GFD's and the MPS daemon's."""
        if not self.settings.target:
            return list(filter(None, [manifest.read_plain(self._api)]))
        found = map(DaemonSet, self._api.items(paths.of("daemonsets", self.wanted.daemonset.namespace)))
        return [d for d in found if d.standalone and d.release == (self.settings.namespace, self.settings.release_name)]

    def served(self, cluster: Cluster) -> set[str]:
        """The nodes that have the plugin which this run changes."""
        ours = [*self.daemonsets(), *filter(None, [self.wanted.plain])]
        return {pod.node for pod in cluster.pods if pod.component == "plugin" and any(d.owns(pod) for d in ours)}

    def behind(self, cluster: Cluster) -> set[str]:
        """The nodes that don't run what the cluster's objects say."""
        outdated = {pod.node for pod in self._outdated(cluster.pods)}
        return {name for name, node in cluster.nodes.items() if name in outdated or label.PLUGIN_FROM in node.labels}

    def apply(self, cluster: Cluster) -> None:
        """While any node serves, the change waits for each node's turn."""
        change = load_plugin_change(self._api) or self._new_change(cluster)
        if change:
            change = replace(change, own_values=_overridden(self.wanted.values), went_back=False)
            store_plugin_change(self._api, change)
        if change and change.moves and (plain := manifest.read_plain(self._api)):
            for node in (
                cluster.nodes[pod.node] for pod in cluster.pods if plain.owns(pod) and pod.node in cluster.nodes
            ):
                if label.PLUGIN_FROM not in node.labels and (node.had_gpus or node.has_gpu):
                    update_node(self._api, node.name, {label.PLUGIN_FROM: _MANIFEST})
            standalone.confine(self._api, plain, _NOT_MOVED)
        if not self.wanted.changed:
            return
        try:
            self._deploy(change)
        except ClusterError:
            self.go_back()  # a part of it may be in force
            raise

    def renew(self, name: str) -> bool:
        """Ends the node's outdated pods, so that current ones come. Says whether it had any."""
        for daemonset in self.daemonsets():
            wait_until_observed(self._api, daemonset.namespace, daemonset.name)
        moving = label.PLUGIN_FROM in read_node(self._api, name).labels
        if moving:
            self._change_over(name, None)
        outdated = self._outdated(read_pods_on(self._api, name))
        for pod in outdated:
            self._api.delete(paths.of("pods", pod.namespace, pod.name), preconditions={"uid": pod.uid})
        return moving or bool(outdated)

    def take_back(self, name: str) -> dict[str, int] | None:
        """Gives the node its earlier plugin. Returns what it offered with that."""
        change = self.go_back()
        if change and change.moves:
            self._change_over(name, _MANIFEST)
        else:
            self.renew(name)
        return change.resources.get(name) if change else None

    def go_back(self) -> PluginChange | None:
        """Sets the objects back, so that no pod which restarts gets the change. Nodes that are through keep theirs."""
        with open(self.tools.cache / "plugin-lock", "w") as among_workers:
            fcntl.flock(among_workers, fcntl.LOCK_EX)
            change = load_plugin_change(self._api)
            if change is None or change.went_back:
                return change
            if change.release:
                earlier = _placed_as(change.release, self.daemonsets(), self.wanted.values)
                self.tools.helm.deploy_stored(_paused(earlier))
                change = replace(change, release=earlier, own_values=_overridden(earlier.values))
            elif change.daemonset and not change.moves:
                placement = {"tolerations": self.daemonsets()[0].pod_spec.get("tolerations")}
                self._write_plain(
                    DaemonSet(merge(change.daemonset, {"spec": {"template": {"spec": placement}}})), paused=True
                )
            store_plugin_change(self._api, change := replace(change, went_back=True))
            return change

    def close(self, cluster: Cluster) -> bool:
        """Once every node runs the same plugin, gives the DaemonSets their own settings again."""
        change = load_plugin_change(self._api)
        if change is None or cluster.turns.keys() & change.resources.keys():
            return False
        if change.moves and change.went_back and not any(d.owns(p) for d in self.daemonsets() for p in cluster.pods):
            self._give_up_move(change, cluster)
        elif self.held(cluster):
            return False
        else:
            self._resume(change)
        delete_plugin_change(self._api)
        return True

    def held(self, cluster: Cluster) -> set[str]:
        """The plain DaemonSet also runs on nodes without GPUs, where a restart costs nothing."""
        nodes = (cluster.nodes[name] for name in self.behind(cluster))
        return {node.name for node in nodes if node.had_gpus or label.PLUGIN_FROM in node.labels}

    def _outdated(self, pods: Iterable[Pod]) -> list[Pod]:
        given = list(pods)
        return [pod for daemonset in self.daemonsets() for pod in outdated_pods(self._api, daemonset, given)]

    def _new_change(self, cluster: Cluster) -> PluginChange | None:
        nodes = (cluster.nodes[name] for name in self.served(cluster) if name in cluster.nodes)
        offered = {node.name: node.allocatable for node in nodes if gpu_resources(node.allocatable)}
        if not (self.wanted.changed and (offered or self.wanted.moves)):
            return None
        if self.wanted.plain:
            return PluginChange(self.settings.target, standalone.as_manifest(self.wanted.plain.raw), resources=offered)
        release = read_release(self._api, self.settings.namespace, self.settings.release_name)
        return PluginChange(self.settings.target, release=release and replace(release, secret={}), resources=offered)

    def _deploy(self, change: PluginChange | None) -> None:
        api, wanted, settings = self._api, self.wanted, self.settings
        if not wanted.chart:
            self._write_plain(wanted.daemonset, paused=change is not None)
            return
        if api.find(f"{paths.NAMESPACES}/{settings.namespace}") is None:
            # The plugin mounts host paths, which a stricter Pod Security level forbids.
            labels = {"pod-security.kubernetes.io/enforce": "privileged"}
            api.create(paths.NAMESPACES, {"metadata": {"name": settings.namespace, "labels": labels}})
        values = {**wanted.values, **_PAUSED} if change else wanted.values
        if change and change.moves:
            values = merge(values, {"affinity": standalone.confined_affinity(wanted.daemonset, _MOVED)})
        rendered = self.tools.helm.render(settings.namespace, settings.release_name, wanted.chart, values)
        for crd in untemplated_crds(rendered):  # Helm makes NFD's only on an install
            if api.find(api.path_of(crd)) is None:
                api.apply(crd, manager="helm")
        self._upgrade(values)

    def _upgrade(self, values: Object) -> None:
        self.tools.helm.deploy(self.settings.namespace, self.settings.release_name, self.wanted.chart, values)

    def _write_plain(self, daemonset: DaemonSet, paused: bool) -> None:
        if self._api.find(manifest.PATH) is None:
            self._api.create(paths.of("daemonsets", daemonset.namespace), standalone.as_manifest(daemonset.raw))
            return
        template = merge({"spec": {"runtimeClassName": None}}, daemonset.raw["spec"]["template"])
        strategy = {"updateStrategy": standalone.ON_DELETE} if paused else {}
        self._api.patch(manifest.PATH, {"spec": {"template": template, **strategy}})

    def _change_over(self, name: str, to: str | None) -> None:
        """One plugin is gone before the other may start."""
        update_node(self._api, name, {label.PLUGIN_FROM: _NEITHER})
        timeout = self.tools.timeouts.timeout
        if all(any(pod.component == "plugin" for pod in pods) for pods in pod_states(self._api, name, timeout)):
            raise DeadlineError(f"The plugin's pod on {name} hasn't ended in {timeout} s.")
        update_node(self._api, name, {label.PLUGIN_FROM: to})

    def _give_up_move(self, change: PluginChange, cluster: Cluster) -> None:
        self.tools.helm.uninstall(self.settings.namespace, self.settings.release_name)
        standalone.unconfine(self._api, DaemonSet(change.daemonset or {}))
        for name in self.behind(cluster):
            update_node(self._api, name, {label.PLUGIN_FROM: None})

    def _resume(self, change: PluginChange) -> None:
        if change.moves:
            self._api.delete(manifest.PATH)
            self._upgrade({**self.wanted.values, **_PAUSED})
        for daemonset in self.daemonsets():
            adopt_pods(self._api, daemonset.namespace, daemonset.name)
        if change.daemonset and not change.moves:
            self._api.patch(manifest.PATH, {"spec": {"updateStrategy": change.daemonset["spec"]["updateStrategy"]}})
        elif change.release and change.went_back:
            self.tools.helm.deploy_stored(change.release)
        else:
            self._upgrade(self.wanted.values)


def _overridden(values: Object) -> Object:
    return {key: values[key] for key in OVERRIDDEN if key in values}


def _placed_as(release: Release, live: Iterable[DaemonSet], values: Object) -> Release:
    """The release, on the nodes that the plugin has reached since. Even OnDelete would end their pods at once."""
    objects, specs = _objects(release), {daemonset.name: daemonset.pod_spec for daemonset in live}
    for daemonset in (found for found in standalone_daemonsets(objects) if found.name in specs):
        for key in PLACEMENT:
            if (now := specs[daemonset.name].get(key) or None) != (daemonset.pod_spec.get(key) or None):
                daemonset.pod_spec[key] = now
    if objects == _objects(release):
        return release
    kept = {key: value for key, value in release.values.items() if key not in PLACEMENT}
    placed = {key: values[key] for key in PLACEMENT if key in values}
    return replace(release, manifest=yaml.safe_dump_all(objects), values={**kept, **placed})


def _objects(release: Release) -> list[Object]:
    return [raw for raw in yaml.safe_load_all(release.manifest) if raw]


def _paused(release: Release) -> Release:
    objects = _objects(release)
    for daemonset in standalone_daemonsets(objects):
        daemonset.raw["spec"].update(_PAUSED)
    return replace(release, manifest=yaml.safe_dump_all(objects), values={**release.values, **_PAUSED})
