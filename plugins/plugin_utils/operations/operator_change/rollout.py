# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Making a change to the operator while every node is held, and letting the nodes go again."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...cluster import holds
from ...cluster.node_update import update_node
from ...cluster.survey import Cluster, read_cluster
from ...cluster.waiting import wait_for_node
from ...engine.delivery import deliver
from ...engine.tools import Tools
from ...model.node import Node
from ...operator.change import Change, is_paused, patch_version, paused, resumed, title_of_source
from ...operator.deployment import apply_release, wait_for_operands
from ...operator.driver_groups import remove_group, write_groups
from ...operator.drivers import Operands, first_pull
from ...operator.gitops.edits import driver_target, remove_object
from ...operator.images import operator_version
from ...operator.reconciliation import Expected, wait_for_new_operator, wait_for_reconciliation
from ...operator.succession import orphan_driver, plan_succession
from ...operator.trial import FirstPull, one_per_image, try_images
from ...state import labels as label
from . import steps
from .commits import groups_in_use, plan_commits
from .renewal import group_patch
from .steps import Scope, Step, plan_steps


@dataclass(frozen=True)
class Progress:
    """The cluster at one moment, and what is left to do."""

    cluster: Cluster
    operands: Operands
    steps: list[Step]

    def doing(self, *actions: str) -> list[Step]:
        return [step for step in self.steps if step.action in actions]

    def first_pulls(self, change: Change) -> list[FirstPull]:
        """Each driver image that the change brings, with one node that will need it."""
        sources, nodes = change.sources(self.cluster), self.cluster.nodes
        operator = change.release.chart.version if change.release else operator_version(self.cluster.policy)
        restarting = self.doing(steps.UPGRADE, steps.MOVE)
        return one_per_image(
            filter(None, (first_pull(sources[str(s.source)], nodes[s.node], operator) for s in restarting))
        )


@dataclass
class Rollout:
    tools: Tools
    change: Change
    scope: Scope
    changed: bool = False

    def apply(self, planned: Progress) -> None:
        """Tries the images, holds every node, and makes the change. If that fails, every hold stays."""
        probe = replace(self.tools.probe, namespace=self.change.namespace)
        try_images(self.tools.api, planned.first_pulls(self.change), probe)
        self._apply(planned)

    def label_new_nodes(self, names: set[str]) -> Progress:
        """Gives the nodes that need no turn their group's labels, once NFD has found these."""
        for name in sorted(names):
            wait_for_node(self.tools.api, name, self.tools.timeouts.resource_timeout, _unseen)
        progress = self.look()
        for step in progress.doing(steps.JOIN, steps.KEEP):
            if step.labels:
                self.changed = True
                update_node(self.tools.api, step.node, group_patch(self.tools.api, step))
        return progress

    def look(self) -> Progress:
        """Once the change is made, only the labels are still to come."""
        cluster, operands = read_cluster(self.tools.api), Operands.read(self.tools.api, self.change.namespace)
        lacking = {
            name: labels
            for name, labels in self.change.labels.items()
            if name in cluster.nodes and not labels.items() <= cluster.nodes[name].labels.items()
        }
        left = Change(self.change.namespace, labels=lacking, only=self.change.only, by_group=self.change.by_group)
        return Progress(cluster, operands, plan_steps(cluster, operands, left, self.scope))

    def _apply(self, planned: Progress) -> None:
        api, change, cluster, release = self.tools.api, self.change, planned.cluster, self.change.release
        if change.changed or planned.doing(*steps.TURNS):
            self.changed = True
            self.hold(planned, change.changes_plugin_config)
        if release and change.changed:
            self._keep_drivers(planned)
            if release.changed and not release.owner:
                self.tools.say(f"Deploying the release {release.namespace}/{release.name}")
            if release.installed and (change.may_restart_operands or is_paused(release.values)):
                release = replace(release, values=paused(release.values))
            apply_release(api, self.tools.helm, release)
        for commit in (commit for commit in plan_commits(change, cluster) if not commit.at_the_end):
            self.changed |= deliver(self.tools, commit.edits)
        if change.groups.changed:
            write_groups(api, change.groups, groups_in_use(change, cluster))
        for source, version in change.patches.items():
            if not cluster.reconciler(title_of_source(source)):
                patch_version(api, cluster, source, version)
        # The commit that a run joins may have brought a new chart.
        joined = release and release.owner and self.changed and not planned.doing(steps.RESUME)
        if change.new_chart or joined or (release and release.installed and is_paused(release.installed.values)):
            wait_for_new_operator(api, change.namespace, self.tools.timeouts.timeout)
        if not planned.operands.daemonsets:
            self.tools.say("Waiting for the operator to find the GPU nodes")
            wait_for_operands(api, change.namespace, self.tools.timeouts.timeout)
        elif self.changed or any(holds.hold_of(node) for node in cluster.nodes.values()):
            likely = [source for source in change.sources(cluster) if change.restart_causes(source, cluster)]
            timeout = self.tools.timeouts.resource_timeout
            # A node that is in its turn has seen the change, and its drain may have left the operator nowhere to run.
            watched = (
                set() if planned.doing(steps.RESUME) else {s.source for s in planned.steps if s.action != steps.SKIP}
            )
            wait_for_reconciliation(
                api, change.namespace, timeout, Expected(planned.operands, likely, watched, change.new_chart)
            )

    def _keep_drivers(self, planned: Progress) -> None:
        """Lets the driver pods outlive the objects that made them, and readies each node for its next group."""
        api, cluster = self.tools.api, planned.cluster
        succession = plan_succession(self.change, cluster)
        if succession.nodes:  # an older one, from an upgrade that was cut off, would delete them
            wait_for_new_operator(api, self.change.namespace, self.tools.timeouts.timeout)
        for name in sorted(succession.nodes):
            orphan_driver(api, planned.operands, cluster.pods_on(name))
        for name in sorted(succession.nodes & self.change.labels.keys()):
            update_node(api, name, self.change.labels[name])

    def hold(self, progress: Progress, new_plugin_config: bool = False) -> None:
        """Every node that has the operator's pods, in this run or not: the change reaches them all."""
        for step in progress.steps:
            node = progress.cluster.nodes[step.node]
            operands = [pod for pod in progress.cluster.pods_on(step.node) if pod.operand]
            if operands and not holds.held_by_others(node):
                hold = replace(
                    holds.hold_of(node) or holds.Hold(step.running), resources=step.resources, devices=step.devices
                )
                if new_plugin_config:
                    plugins = (pod.uid for pod in operands if pod.component == "plugin" and not pod.deleted)
                    hold = replace(hold, stale_plugin=next(plugins, None))
                holds.hold(self.tools.api, node, hold)

    def tidy_up(self) -> None:
        """Lets the nodes go whose pods are current, and ends the pause of the operands once all are."""
        api, progress, release = self.tools.api, self.look(), self.change.release
        cluster = progress.cluster
        for step in progress.steps:
            if holds.HOLD in cluster.nodes[step.node].annotations and not step.behind:
                self.changed = True
                holds.let_go(api, cluster.nodes[step.node])
        if release is None:
            return
        in_use = {progress.operands.source_running(cluster.pods_on(name)) for name in cluster.nodes}
        unused, owners = sorted(set(release.groups.to_remove) - in_use), release.groups.owners
        for name in (name for name in unused if name not in owners):
            remove_group(api, name)
        deliver(self.tools, [remove_object(owners[name], driver_target(name)) for name in unused if name in owners])
        installed = cluster.operator_release
        if installed and is_paused(installed.values) and not any(step.behind for step in progress.steps):
            self.changed = True
            self.tools.helm.deploy(installed.namespace, installed.name, release.chart.path, resumed(installed.values))


def _unseen(node: Node) -> str:
    if node.labels.get(label.GPU_PRESENT) == "true" and label.OS_ID in node.labels:
        return ""
    return "NFD hasn't found an NVIDIA GPU on it. See whether NFD's worker runs there, and what `lspci` shows."
