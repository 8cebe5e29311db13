# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The steps of a migration that concern the whole cluster: begin, finish, and revert."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...cluster.controller import resume_controller
from ...cluster.enrolment import Known, plan_enrolments
from ...cluster.node_update import update_node
from ...cluster.survey import Cluster, read_whole_cluster
from ...engine.delivery import deliver
from ...engine.tools import Tools
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.chart import fetch_chart
from ...kube.errors import ClusterError
from ...kube.helm import Helm
from ...kube.releases import Release
from ...kube.values import changed_paths, lookup, merge, tree
from ...model.owner import POLICY
from ...operator import standalone
from ...operator.deployment import apply_release, wait_for_operands
from ...operator.driver_groups import write_groups
from ...operator.gitops.plugin import with_owners
from ...operator.pod_security import prepare_namespace
from ...operator.release import ReleasePlan, plan_release
from ...operator.settings import STRATEGY, OperatorSettings
from ...state import labels as label
from ...state.labels import Phase
from ...state.record import STATE_NAMESPACE, ClusterRecord, SavedPlugin, store_cluster_record
from . import commits
from .cdi_hook import lend_to_waiting
from .revert import SETTLE_SECONDS, Revert, changed_values, needing_operator


@dataclass(frozen=True)
class InheritedValues:
    """What a migration takes over from the hosts and the standalone plugin."""

    values: Object = field(default_factory=dict)  # where the release has none of its own
    overrides: Object = field(default_factory=dict)  # over everything: a node wouldn't survive without them
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)

    def plan(self, api: Api, helm: Helm, cluster: Cluster, settings: OperatorSettings, cache: Path) -> ReleasePlan:
        with_overrides = replace(settings, values=merge(settings.values, self.overrides))
        owner = None if cluster.policy else commits.first_owner(cluster)
        values = merge(commits.WITHOUT_PRUNING if owner else {}, self.values)
        return plan_release(api, helm, cluster, with_overrides, cache, values, owner)


def standalone_chart(helm: Helm, source: str, plugin: SavedPlugin, cache: Path) -> str:
    """Only a release that stays for its NFD has to be rendered again."""
    if not (plugin.keeps_nfd and plugin.release_secret):
        return ""
    release = Release.parse(plugin.release_secret)
    chart = fetch_chart(helm, source, release.chart, release.chart_version, cache)
    if chart.version != release.chart_version:
        raise ClusterError(f"The chart at {source} is {chart.version}, and {release.title} is {release.chart_version}.")
    return chart.path


def final_strategy(adopted: Object, settings: OperatorSettings) -> str:
    """How an adopted operator's pods are updated once the migration is over."""
    return lookup(merge(adopted, settings.values), STRATEGY, "RollingUpdate")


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
            time.sleep(SETTLE_SECONDS)
        ours = (d for d in self.cluster.standalone if not self.cluster.reconciler(d.full_title))
        changes += [standalone.confine(self.api, daemonset) for daemonset in ours]
        changes.append(prepare_namespace(self.api, release.namespace))
        in_git = commits.config_edits(self.api, release, inherited.config_maps)
        for name in inherited.config_maps.keys() - in_git.keys():
            changes.append(self._keep_config(release.namespace, name, inherited.config_maps[name]))
        changes.append(lend_to_waiting(self.api, release.effective, self.tools.probe, self._may_lack_hook))
        changes.append(apply_release(self.api, self.helm, release))
        changes += [deliver(self.tools, commit.edits) for commit in commits.to_begin(self.cluster, release, in_git)]
        changes.append(write_groups(self.api, release.groups))
        if record.adopted_values is None and not release.owner:
            changes.append(resume_controller(self.api, release.namespace))
        wait_for_operands(self.api, release.namespace, self.timeout)
        return any(changes)

    def finish(self) -> bool:
        """Does nothing while a node still needs the old plugin."""
        record = self.cluster.record
        if record is None or record.finished or self._nodes_not_in(Phase.DONE):
            return False
        for plugin in (plugin for plugin in with_owners(record.plugins, self.cluster) if not plugin.owner):
            chart = standalone_chart(self.helm, self.plugin_chart, plugin, self.cache)
            standalone.remove(self.api, self.helm, plugin, chart)
        edits = commits.plugin_removals(self.cluster)
        adopted = record.adopted_values
        if adopted is not None or self.cluster.reconciler(POLICY):  # the last commit must leave the operator in place
            strategy = {} if adopted is None else tree({STRATEGY: final_strategy(adopted, self.settings)})
            release = InheritedValues(overrides=strategy).plan(
                self.api, self.helm, self.cluster, self.settings, self.cache
            )
            apply_release(self.api, self.helm, release)
            edits += release.edits
        deliver(self.tools, edits)
        if record.runtime_class and self.api.find(f"{paths.RUNTIME_CLASSES}/nvidia") is None:
            self.api.apply(record.runtime_class)
        store_cluster_record(self.api, replace(record, finished=True))
        return True

    def revert(self) -> bool:
        """Does nothing while a node still needs the operator."""
        record = self.cluster.record
        if record is None or self._nodes_not_in(Phase.PENDING) or needing_operator(self.cluster, record):
            return False
        Revert(self.tools, self.cluster, record).apply()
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
            changed = changed_values(record, release.installed.values) | changed_paths(
                release.installed.values, release.values
            )
            record = replace(record, changed_values=sorted(map(list, changed)))
        plugins = [
            *with_owners(record.plugins, self.cluster),
            *standalone.plugins_to_save(self.cluster, record.plugins),
        ]
        return replace(record, plugins=plugins, finished=record.finished and not (reopen or self.cluster.standalone))

    def _keep_config(self, namespace: str, name: str, data: Mapping[str, str]) -> bool:
        found = self.api.find(paths.of("configmaps", namespace, name))
        if found and found.get("data") == data:
            return False
        self.api.apply(commits.config_map(namespace, name, data))
        return True
