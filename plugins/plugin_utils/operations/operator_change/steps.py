# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a change means for each node, and in which order the nodes go."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ...checks import tables
from ...cluster import holds
from ...cluster.counts import with_gpus
from ...cluster.eviction import pods_to_evict
from ...cluster.plan import NodePlan
from ...cluster.survey import Cluster
from ...model.facts import Facts
from ...model.hosts import Host
from ...model.node import Node, gpu_resources
from ...operator.change import Change
from ...operator.drivers import Operands, Sources, driver_pod, running_version, source_of, title
from ...operator.proof import operator_stack, resource_complaint
from ...reports.model import natural
from ...state import labels as label

OPERATION = "upgrade_driver"  # in the turns, for all three playbooks, so that each can finish another's node
HOST_DRIVER = "host_driver"  # in a turn's work

RESUME = "resume"  # it is out of service already
MOVE = "move"  # to another group
UPGRADE = "upgrade"  # its driver restarts
RESTART = "restart"  # its other pods do, which needs no drain
JOIN = "join"  # its pods are current, and it doesn't serve as it should yet
KEEP = "keep"
SKIP = "skip"
TURNS = (RESUME, MOVE, UPGRADE, RESTART)

ON_THE_HOST = "its driver is on the host"
NO_GROUP = "no group selects it"
NO_GROUPS_YET = "the cluster has no driver group yet"
SKIP_LABEL = f"someone else has set {holds.SKIP}"
FENCED = f"{label.FENCE}=false keeps the operator off it"
NOT_IN_RUN = "it isn't in this run"
SET_ASIDE = "it is in gpu_skip_nodes"

_VERSIONS = {"version", "driver.version"}
_WORKLOAD = "nvidia.com/gpu.workload.config"


@dataclass(frozen=True)
class Step:
    node: str
    action: str
    reason: str = ""
    source: str | None = None
    running: str | None = None
    wanted: str | None = None
    resources: dict[str, int] | None = None  # what it must offer afterwards; None: any GPU will do
    labels: dict[str, str] = field(default_factory=dict)  # of its group, which it lacks
    behind: bool = False  # it has outdated pods, or will have
    devices: dict[str, int] | None = None  # its GPUs and MIG slices, whatever the plugin's config makes of them

    @property
    def drains(self) -> bool:
        return self.action in (RESUME, MOVE, UPGRADE)


@dataclass(frozen=True)
class Scope:
    """Which nodes a run may touch."""

    hosts: Mapping[str, Host] | None = None  # by Node name; None: every GPU node
    set_aside: Collection[str] = ()

    def includes(self, name: str) -> bool:
        return name not in self.set_aside and (self.hosts is None or name in self.hosts)


def plan_steps(cluster: Cluster, operands: Operands, change: Change, scope: Scope) -> list[Step]:
    """For every GPU node. Those that serve nothing come first: their turn costs the cluster nothing more."""
    sources = change.sources(cluster)
    staying = {name: spec for name, spec in sources.items() if name not in change.groups.to_remove}
    causes = {source: change.restart_causes(source, cluster) for source in staying}
    planner = _Planner(cluster, operands, change, scope, staying, causes, change.may_restart_operands)
    nodes = (node for name, node in cluster.nodes.items() if node.has_gpu or name in (scope.hosts or ()))

    def place(step: Step) -> tuple[bool, bool, bool, str]:
        return step.action not in TURNS, step.action != RESUME, serves(cluster.nodes[step.node]), natural(step.node)

    return sorted(map(planner.step, nodes), key=place)


def node_plan(step: Step, cluster: Cluster, scope: Scope) -> NodePlan:
    evictions = tuple(pods_to_evict(cluster.pods_on(step.node))) if step.drains else ()
    host = as_host(cluster.nodes[step.node], scope)
    return NodePlan(host, step.action, step.reason, step.resources, evictions, step.drains, step.action in TURNS)


def as_host(node: Node, scope: Scope) -> Host:
    """Without facts from the host, GFD's labels and the Node's resources tell enough of its GPUs."""
    given = (scope.hosts or {}).get(node.name)
    if given and given.facts:
        return given
    family = node.labels.get("nvidia.com/gpu.family", "").partition("-")[0]
    first_id = next((g.device_ids[0][0] for g in tables.GENERATIONS if g.name.lower() == family), None)
    gpu = {"address": "GPU", "name": node.labels.get("nvidia.com/gpu.product"), "device_id": f"{first_id or 0:#06x}"}
    modes = {"enabled" if name.startswith("nvidia.com/mig-") else "disabled" for name in gpu_resources(node.capacity)}
    gpus = [{**gpu, "mig_mode": mode} for mode in sorted(modes) or ["disabled"]]
    switches = int(bool(re.search("SXM|HBM3|H200$|B200|B300", gpu["name"] or "")))  # most such boards have them
    facts = Facts.parse({"boot_id": node.boot_id, "gpus": gpus, "nvswitch": switches})
    return replace(given or Host(node.name, node.name), facts=facts)


def serves(node: Node) -> bool:
    return node.ready and bool(gpu_resources(node.allocatable))


def in_flight(node: Node, cluster: Cluster) -> bool:
    turn = cluster.turns.get(node.name)
    if turn:
        return turn.operation == OPERATION
    return holds.in_operators_upgrade(node, cluster)


def earlier_versions(cluster: Cluster, steps: Iterable[Step]) -> dict[str, str]:
    """What each source ran before the rollout, which a node that has been through remembers in its hold."""
    earlier: dict[str, str] = {}
    for step in steps:
        hold = holds.hold_of(cluster.nodes[step.node])
        version = hold.driver if hold and hold.driver != step.wanted else step.running
        if step.source is not None and version and version != step.wanted:
            earlier.setdefault(step.source, version)
    return earlier


@dataclass(frozen=True)
class _Planner:
    cluster: Cluster
    operands: Operands
    change: Change
    scope: Scope
    sources: Sources
    causes: Mapping[str, list[str]]
    operands_restart: bool

    def step(self, node: Node) -> Step:
        pods = self.cluster.pods_on(node.name)
        # In the middle of a turn the label may be ours, from a move; the turn knows whose the driver was.
        turn = self.cluster.turns.get(node.name)
        as_labelled = not in_flight(node, self.cluster) or bool(turn and turn.work.get(HOST_DRIVER))
        on_host = node.has_host_driver and as_labelled
        source = None if on_host or node.fenced else source_of(self.sources, self.change.labelled(node))
        running = running_version(pods) or node.labels.get(label.DRIVER_VERSION)
        wanted = None if source is None else str(self.sources[source].get("version") or "") or None
        action, reason = self._work(node, source, wanted in (None, running))
        behind = action in TURNS
        if skip_reason := self._skip_reason(node, source, action):
            action, reason = SKIP, skip_reason
        labels = self.change.labels.get(node.name, {})
        resources, devices = self._resources(node), self._devices(node)
        return Step(node.name, action, reason, source, running, wanted, resources, labels, behind, devices)

    def _work(self, node: Node, source: str | None, has_version: bool) -> tuple[str, str]:
        pods = self.cluster.pods_on(node.name)
        outdated = self.operands.knowing(holds.hold_of(node)).outdated(pods)
        if in_flight(node, self.cluster):
            return RESUME, f"it is out of service, in the state {holds.state_of(node) or 'unknown'}"
        if source is not None and (pod := driver_pod(pods)):
            if pod.orphaned:
                return MOVE, f"it has yet to get the driver of {title(source)}"
            if (now := self.operands.source_running(pods)) not in (None, source):
                return MOVE, f"it leaves {title(str(now))}"
            causes = self.causes[source]
            # A change back to the version that the node still runs makes its pod current again.
            going_back = has_version and causes and set(causes) <= _VERSIONS
            if (causes or "driver" in outdated or not has_version) and not going_back:
                return UPGRADE, f"{', '.join(causes[:3])} changes" if causes else "its driver pod is outdated"
        if outdated - {"driver"}:
            return RESTART, f"outdated: {', '.join(sorted(outdated - {'driver'}))}"
        if self.operands_restart and serves(node) and any(pod.operand for pod in pods):
            return RESTART, "its toolkit, plugin or validator may change"
        stack = operator_stack(self.cluster.policy, (label.DEPLOY_DRIVER,) if source is None else ())
        unready = stack.lowest_unready(pods)
        if lack := resource_complaint(node, self._resources(node)) or (unready and f"its {unready} pod isn't ready"):
            return JOIN, lack
        return KEEP, ON_THE_HOST if self.sources and node.has_host_driver else ""

    def _skip_reason(self, node: Node, source: str | None, action: str) -> str:
        if node.name in self.scope.set_aside:
            return SET_ASIDE
        if not self.scope.includes(node.name):
            return NOT_IN_RUN
        if action == RESUME:
            return ""
        if node.labels.get(_WORKLOAD, "container") != "container":
            return "it runs virtual machines"
        if node.fenced:
            return FENCED
        if holds.held_by_others(node) and action in (MOVE, UPGRADE):
            return SKIP_LABEL
        if self.change.only is not None and source not in self.change.only:
            if self.change.by_group:
                return "it isn't in a chosen group"
            return ON_THE_HOST if node.has_host_driver else NO_GROUP
        if source is not None or node.has_host_driver:
            return ""
        return NO_GROUP if self.sources else NO_GROUPS_YET if self.change.by_groups(self.cluster) else ""

    def _resources(self, node: Node) -> dict[str, int] | None:
        host, hold = (self.scope.hosts or {}).get(node.name), holds.hold_of(node)
        if host and host.expected_resources:
            return host.expected_resources
        if hold is None:
            return _usual_resources(node)
        sharing = self.cluster.operator_sharing
        offered = sharing.offered(hold.devices, node) if sharing and hold.devices else None
        return with_gpus(hold.resources, offered) if offered else hold.resources

    def _devices(self, node: Node) -> dict[str, int] | None:
        """Worked out before the change, while the node's resources and the plugin's config still agree."""
        if hold := holds.hold_of(node):
            return hold.devices
        sharing, resources = self.cluster.operator_sharing, _usual_resources(node)
        return sharing.devices(resources, node) if sharing and resources else None


def _usual_resources(node: Node) -> dict[str, int] | None:
    return node.baseline or (node.record.resources if node.record else None)
