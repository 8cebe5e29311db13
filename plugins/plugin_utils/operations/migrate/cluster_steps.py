# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The steps of a migration that concern the whole cluster: begin, finish, and revert."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ...cluster import fence
from ...cluster.controller import resume_controller, stop_controller
from ...cluster.enrolment import Known, plan_enrolments
from ...cluster.node_update import update_node
from ...cluster.survey import Cluster, read_whole_cluster
from ...cluster.waiting import states, wait_for_node, wait_for_plugin_rollout, wait_until_none
from ...engine.tools import Tools
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.chart import fetch_chart
from ...kube.errors import ClusterError, DeadlineError
from ...kube.helm import Helm
from ...kube.releases import Release
from ...kube.values import changed_paths, lookup, merge, reverted, tree
from ...model.node import Node
from ...model.workloads import DaemonSet
from ...operator import standalone
from ...operator.driver_groups import is_ours, remove_group, write_groups
from ...operator.proof import resource_complaint
from ...operator.release import ReleasePlan, apply_release, plan_release, prepare_namespace, wait_for_operands
from ...operator.settings import STRATEGY, OperatorSettings
from ...state import labels as label
from ...state.labels import Phase
from ...state.record import STATE_NAMESPACE, ClusterRecord, SavedPlugin, delete_cluster_record, store_cluster_record
from .cdi_hook import lend_to_waiting

_OWN_CONFIG = {"app.kubernetes.io/managed-by": "gpuops.nvidia"}
_NFD_ANNOTATIONS = "nfd.node.kubernetes.io/"
_SET_BY_A_MIGRATION = ("driver", "toolkit", "gds", "gdrcopy", "devicePlugin.enabled", "migManager", STRATEGY)
_SETTLE_SECONDS = 1  # for the controllers' caches to see the fence before they see what it fences


@dataclass(frozen=True)
class InheritedValues:
    """What a migration takes over from the hosts and the standalone plugin."""

    values: Object = field(default_factory=dict)  # where the release has none of its own
    overrides: Object = field(default_factory=dict)  # over everything: a node wouldn't survive without them
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)

    def plan(self, api: Api, helm: Helm, cluster: Cluster, settings: OperatorSettings, cache: Path) -> ReleasePlan:
        with_overrides = replace(settings, values=merge(settings.values, self.overrides))
        return plan_release(api, helm, cluster, with_overrides, cache, self.values)


def standalone_chart(helm: Helm, source: str, plugin: SavedPlugin, cache: Path) -> str:
    """Only a release that stays for its NFD has to be rendered again."""
    if not (plugin.keeps_nfd and plugin.release_secret):
        return ""
    release = Release.parse(plugin.release_secret)
    chart = fetch_chart(helm, source, release.chart, release.chart_version, cache)
    if chart.version != release.chart_version:
        raise ClusterError(f"The chart at {source} is {chart.version}, and {release.title} is {release.chart_version}.")
    return chart.path


def needing_operator(cluster: Cluster, record: ClusterRecord) -> list[str]:
    """Nodes that joined later, and live on the very pods that a revert would remove."""
    if record.adopted_values is None:
        return sorted({pod.node for pod in cluster.pods if pod.operand and pod.node})
    off = _switched_off(record.adopted_values)
    return sorted({pod.node for pod in cluster.pods if pod.operand and pod.node and pod.component in off})


def _changed(record: ClusterRecord, values: Object) -> set[tuple[str, ...]]:
    """The values that the migration has changed. If the record doesn't say, those that a migration may set."""
    if record.changed_values is not None:
        return set(map(tuple, record.changed_values))
    changed = changed_paths(record.adopted_values or {}, values)
    return {path for path in changed if ".".join(path).startswith(_SET_BY_A_MIGRATION)}


def _switched_off(values: Object) -> set[str]:
    keys = {"driver": "driver", "toolkit": "toolkit", "plugin": "devicePlugin"}
    return {component for component, key in keys.items() if not lookup(values, f"{key}.enabled", True)}


class ClusterSteps:
    def __init__(self, tools: Tools, plugin_chart: str) -> None:
        self.api, self.helm, self.cache, self.timeout = tools.api, tools.helm, tools.cache, tools.timeouts.timeout
        self.settings, self.plugin_chart = tools.settings.operator, plugin_chart
        self.tools = tools
        self.cluster = read_whole_cluster(self.api)

    def begin(self, known: Mapping[str, Known], inherited: InheritedValues, try_first: Callable[[str], None]) -> bool:
        """`try_first` gets a namespace for its pods, and is called before the first change."""
        release = inherited.plan(self.api, self.helm, self.cluster, self.settings, self.cache)
        enrolments = plan_enrolments(self.cluster, known, self.settings.driver_owner)
        record = self._record_for(release, reopen=any(e.labels.get(label.PHASE) == Phase.PENDING for e in enrolments))
        changes = [record != self.cluster.record, bool(enrolments)]
        if enrolments or release.changed or release.groups.changed:
            # A namespace that doesn't exist yet holds no pull secret either.
            try_first(
                release.namespace if self.api.find(f"{paths.NAMESPACES}/{release.namespace}") else STATE_NAMESPACE
            )
        if record != self.cluster.record:
            store_cluster_record(self.api, record)
        for enrolment in enrolments:
            leaving = {label.RECORD: None} if enrolment.record is None else None
            update_node(self.api, enrolment.node, enrolment.labels, enrolment.record, annotations=leaving)
        if enrolments:
            time.sleep(_SETTLE_SECONDS)
        changes += [standalone.confine(self.api, daemonset) for daemonset in self.cluster.standalone]
        changes.append(prepare_namespace(self.api, release.namespace))
        changes += [self._keep_config(release.namespace, name, data) for name, data in inherited.config_maps.items()]
        changes.append(lend_to_waiting(self.api, release.effective, self.tools.probe, self._may_lack_hook))
        changes.append(apply_release(self.api, self.helm, release))
        changes.append(write_groups(self.api, release.groups))
        changes.append(record.adopted_values is None and resume_controller(self.api, release.namespace))
        wait_for_operands(self.api, release.namespace, self.timeout)
        return any(changes)

    def finish(self) -> bool:
        """Does nothing while a node still needs the old plugin."""
        record = self.cluster.record
        if record is None or record.finished or self._nodes_not_in(Phase.DONE):
            return False
        for plugin in record.plugins:
            chart = standalone_chart(self.helm, self.plugin_chart, plugin, self.cache)
            standalone.remove(self.api, self.helm, plugin, chart)
        if record.runtime_class and self.api.find(f"{paths.RUNTIME_CLASSES}/nvidia") is None:
            self.api.apply(record.runtime_class)
        if record.adopted_values is not None:
            strategy = tree(
                {STRATEGY: lookup(merge(record.adopted_values, self.settings.values), STRATEGY, "RollingUpdate")}
            )
            release = InheritedValues(overrides=strategy).plan(
                self.api, self.helm, self.cluster, self.settings, self.cache
            )
            apply_release(self.api, self.helm, release)
        store_cluster_record(self.api, replace(record, finished=True))
        return True

    def revert(self) -> bool:
        """Does nothing while a node still needs the operator."""
        record = self.cluster.record
        if record is None or self._nodes_not_in(Phase.PENDING) or needing_operator(self.cluster, record):
            return False
        if record.adopted_values is None:
            self._remove_operator(record)
        else:
            self._restore_operator(record, record.adopted_values)
        for plugin in record.plugins:
            standalone.set_free(self.api, plugin)
        ours = ",".join(f"{name}={value}" for name, value in _OWN_CONFIG.items())
        for config in self.api.items(paths.of("configmaps", record.operator_namespace), labelSelector=ours):
            self.api.delete(paths.of("configmaps", record.operator_namespace, config["metadata"]["name"]))
        for node in map(Node.parse, self.api.items(paths.NODES)):
            self._restore_labels(node, record)
        delete_cluster_record(self.api)
        if record.adopted_values is not None:
            self._wait_for_restored_plugin(record.operator_namespace)
        return True

    def _may_lack_hook(self, node: str) -> bool:
        """Once the operator's toolkit is on, stopping the run would protect nobody."""
        return node in self.tools.pace.set_aside or lookup(self.cluster.policy, "spec.toolkit.enabled", True)

    def _nodes_not_in(self, phase: Phase) -> list[str]:
        others = (name for name, node in self.cluster.nodes.items() if node.phase not in (None, phase))
        return sorted({*others, *(set(self.cluster.turns) & set(self.cluster.nodes))})

    def _record_for(self, release: ReleasePlan, reopen: bool) -> ClusterRecord:
        record = self.cluster.record
        if record is None or record.driver_owner != self.settings.driver_owner:
            runtime_class = self.cluster.runtime_class
            record = ClusterRecord(
                operator_name=release.name,
                operator_namespace=release.namespace,
                driver_owner=self.settings.driver_owner,
                adopted_values=release.installed.values if release.installed else None,
                changed_values=[],
                installed_nfd=not release.installed and bool(lookup(release.effective, "nfd.enabled")),
                runtime_class=standalone.as_manifest(runtime_class) if runtime_class else None,
            )
        if record.adopted_values is not None and release.installed and release.changed:
            changed = _changed(record, release.installed.values) | changed_paths(
                release.installed.values, release.values
            )
            record = replace(record, changed_values=sorted(map(list, changed)))
        plugins = [*record.plugins, *standalone.plugins_to_save(self.cluster, record.plugins)]
        return replace(record, plugins=plugins, finished=record.finished and not (reopen or self.cluster.standalone))

    def _keep_config(self, namespace: str, name: str, data: Mapping[str, str]) -> bool:
        found = self.api.find(paths.of("configmaps", namespace, name))
        if found and found.get("data") == data:
            return False
        metadata = {"name": name, "namespace": namespace, "labels": _OWN_CONFIG}
        self.api.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        return True

    def _remove_operator(self, record: ClusterRecord) -> None:
        """Its controller stops first: it would take the RuntimeClass back, and the uninstall would then delete it."""
        namespace = record.operator_namespace
        stop_controller(self.api, namespace, self.timeout)
        self._restore_runtime_class(record)
        for driver in self.cluster.drivers:  # the uninstall would leave them
            remove_group(self.api, driver["metadata"]["name"])
        self.helm.uninstall(namespace, record.operator_name)
        of_release = f"app.kubernetes.io/instance={record.operator_name}"
        wait_until_none(self.api, paths.of("pods", namespace), self.timeout, labelSelector=of_release)
        self._wait_until_daemonsets_go(namespace, {"driver", "toolkit", "plugin"})
        self._restore_runtime_class(record)

    def _restore_runtime_class(self, record: ClusterRecord) -> None:
        saved, path = record.runtime_class, f"{paths.RUNTIME_CLASSES}/nvidia"
        if saved is None:
            return
        if found := self.api.find(path):
            version = {"metadata": {"resourceVersion": found["metadata"]["resourceVersion"]}}
            self.api.replace(path, merge(saved, version))
        else:
            self.api.create(paths.RUNTIME_CLASSES, saved)

    def _restore_operator(self, record: ClusterRecord, adopted: Object) -> None:
        """What was set since the migration stays."""
        release = self.cluster.operator_release
        if release is None:
            raise ClusterError(f"The release {record.operator_name} is gone, so its values can't be restored.")
        values = reverted(release.values, adopted, _changed(record, release.values))
        if release.values != values or release.status != "deployed":
            chart = fetch_chart(self.helm, self.settings.chart, release.chart, release.chart_version, self.cache)
            self.helm.deploy(release.namespace, release.name, chart.path, values)
        if not lookup(values, "driver.nvidiaDriverCRD.enabled"):
            for driver in filter(is_ours, self.cluster.drivers):
                remove_group(self.api, driver["metadata"]["name"])
        self._wait_until_daemonsets_go(release.namespace, _switched_off(values))

    def _wait_for_restored_plugin(self, namespace: str) -> None:
        """Its earlier template is back, so Kubernetes restarts it on the nodes that were rolled back."""
        time.sleep(_SETTLE_SECONDS)
        ready = sum(pod.serving for pod in self.cluster.pods if pod.operand and pod.component == "plugin")
        wait_for_plugin_rollout(self.api, namespace, ready, self.timeout)
        for name, node in self.cluster.nodes.items():
            if node.baseline:
                wait_for_node(self.api, name, self.timeout, partial(resource_complaint, expected=node.baseline))

    def _wait_until_daemonsets_go(self, namespace: str, components: set[str]) -> None:
        """Before the fence lifts, or their pods would start on the nodes that have just been restored."""
        left: list[str] = []
        for items in states(self.api, paths.of("daemonsets", namespace), self.timeout):
            left = [d.title for d in map(DaemonSet, items) if d.operand and d.component in components]
            if not left:
                return
        raise DeadlineError(f"{', '.join(left)} is still there after {self.timeout} s.")

    def _restore_labels(self, node: Node, record: ClusterRecord) -> None:
        labels: fence.Labels = {}
        annotations: fence.Labels = {}
        if record.adopted_values is None:
            annotations |= {name: None for name in node.annotations if name.startswith(label.UPGRADE)}
            if record.installed_nfd:
                labels |= dict.fromkeys(_labels_of_nfd(node))
                annotations |= {name: None for name in node.annotations if name.startswith(_NFD_ANNOTATIONS)}
        if node.record:
            labels |= fence.as_found(node, node.record)
            annotations[label.RECORD] = None
        if labels or annotations:
            update_node(self.api, node.name, labels, annotations=annotations)


def _labels_of_nfd(node: Node) -> list[str]:
    """NFD lists its labels in an annotation, those of its own domain without it."""
    names = filter(None, node.annotations.get(f"{_NFD_ANNOTATIONS}feature-labels", "").split(","))
    return [name if "/" in name else label.NFD + name for name in names]
