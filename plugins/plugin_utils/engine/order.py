# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What happens to each node, and in which order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..cluster.plan import SKIP, UNREAD, NodePlan
from ..cluster.survey import Cluster
from ..model.hosts import Host
from ..model.lookup import name_of
from ..model.node import Node, gpu_resources
from ..reports.model import natural
from .domains import is_down
from .fleet import Fleet


def plan_nodes(fleet: Fleet, decide: Callable[[Host, Node, Cluster], NodePlan]) -> tuple[NodePlan, ...]:
    """Decides on each host that can be worked on."""

    def plan(host: Host) -> NodePlan:
        if host.name in fleet.set_aside or host.node in fleet.set_aside:
            return NodePlan(host, SKIP, "it is in gpu_skip_nodes")
        if host.node is None or not host.facts:
            return NodePlan(host, UNREAD, "it couldn't be read")  # the findings refuse it
        return decide(host, fleet.cluster.nodes[host.node], fleet.cluster)

    return in_order(map(plan, fleet.hosts), fleet)


def in_order(given: Iterable[NodePlan], fleet: Fleet) -> tuple[NodePlan, ...]:
    """Least harm first: nodes that are out, those that serve nothing, and then by the GPUs in use. Busy ones go last.

    Among equals the domains take turns, the fullest first, so that the nodes at the head can go together.
    """
    plans = list(given)
    if fleet.choices.keeps_order:
        return tuple(sorted(plans, key=lambda plan: (plan.action == SKIP, plan.host.node not in fleet.out)))
    blocked = blocked_nodes(plans, fleet)

    def harm(plan: NodePlan) -> tuple[int, ...]:
        node = fleet.cluster.nodes.get(plan.host.node or "")
        if node is None or not fleet.takes_turn(plan):
            return (2 if plan.action == SKIP else 1,)
        in_use = sum(_count(pod.gpus) for pod in fleet.cluster.pods_on(node.name) if not pod.finished)
        waits = node.name in blocked, bool(fleet.awaited(plan))
        return (-1,) if node.name in fleet.out else (0, *waits, not is_down(node), in_use)

    ranked = sorted(((harm(plan), natural(name_of(plan.host)), plan) for plan in plans), key=lambda entry: entry[:2])
    left = Counter(fleet.domains.of.get(name_of(plan.host)) for plan in plans if fleet.takes_turn(plan))
    places = []
    for rank, name, plan in ranked:
        domain = fleet.domains.of.get(name_of(plan.host))
        places.append((rank, -left[domain], name, plan))
        left[domain] -= fleet.takes_turn(plan)
    return tuple(entry[3] for entry in sorted(places, key=lambda entry: entry[:3]))


def blocked_nodes(plans: Sequence[NodePlan], fleet: Fleet) -> set[str]:
    """Those whose domain is full of nodes that are down, and that this run won't bring back."""
    turns = {name_of(plan.host) for plan in plans if fleet.takes_turn(plan)}
    cured = {name for name in turns & fleet.domains.down if name in fleet.out or not fleet.cluster.nodes[name].cordoned}
    afterwards = replace(fleet.domains, down=fleet.domains.down - cured)
    return {name for name in turns - fleet.domains.down if not afterwards.has_room_for(name, ())}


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
