# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What happens to each node, and in which order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..cluster.plan import SKIP, UNREAD, NodePlan
from ..cluster.survey import Cluster
from ..model.hosts import Host
from ..model.lookup import name_of
from ..model.node import Node, gpu_resources
from ..reports.model import natural
from .fleet import Fleet


def plan_nodes(fleet: Fleet, decide: Callable[[Host, Node, Cluster], NodePlan]) -> tuple[NodePlan, ...]:
    """Decides on each host that can be worked on. Nodes that are out of service come first, then the others by name."""

    def plan(host: Host) -> NodePlan:
        if host.name in fleet.set_aside or host.node in fleet.set_aside:
            return NodePlan(host, SKIP, "it is in gpu_skip_nodes")
        if host.node is None or not host.facts:
            return NodePlan(host, UNREAD, "it couldn't be read")  # the findings refuse it
        return decide(host, fleet.cluster.nodes[host.node], fleet.cluster)

    def place(plan: NodePlan) -> tuple[bool, bool, str]:
        name = "" if fleet.choices.keeps_order else natural(name_of(plan.host))
        return plan.action == SKIP, plan.host.node not in fleet.out, name

    return tuple(sorted(map(plan, fleet.hosts), key=place))


def with_work(plans: Sequence[NodePlan]) -> list[NodePlan]:
    return [plan for plan in plans if plan.action not in (SKIP, UNREAD)]


def gpu_counts(plans: Sequence[NodePlan], fleet: Fleet) -> tuple[int, int]:
    """What the cluster offers with every node in service, and the least that it offers during the run."""
    offered = {name: _count(node.allocatable) for name, node in fleet.cluster.gpu_nodes.items()}
    turns = {name_of(plan.host): plan for plan in plans if fleet.takes_turn(plan)}
    offered |= {name: _count(plan.resources) for name, plan in turns.items() if plan.resources}
    resumed = [offered.get(name, 0) for name in turns if name in fleet.out]
    largest = sorted((offered.get(name, 0) for name in turns if name not in fleet.out), reverse=True)[: fleet.limit]
    return sum(offered.values()), sum(offered.values()) - max(sum(resumed), sum(largest))


def _count(resources: dict[str, int]) -> int:
    return sum(gpu_resources(resources).values())
