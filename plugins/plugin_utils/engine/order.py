# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What happens to each node, and in which order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from ..checks import run_kinds as kinds
from ..cluster.holds import in_controllers_hands
from ..cluster.plan import DISCARD, MIGRATE, SKIP, Choices, NodePlan
from ..cluster.survey import Cluster
from ..model.finding import Finding
from ..model.hosts import Host
from ..model.node import Node, gpu_resources
from ..reports.model import natural
from ..state import labels as label


def nodes_out(cluster: Cluster) -> set[str]:
    by_phase = {name for name, node in cluster.nodes.items() if node.phase in label.OUT_OF_SERVICE}
    return by_phase | (set(cluster.turns) & set(cluster.nodes))


def in_operators_upgrade(node: Node, cluster: Cluster) -> bool:
    """Whether NVIDIA's upgrade controller has the node out of service."""
    return in_controllers_hands(node) and cluster.runs_operator_driver(node.name)


def set_aside(hosts: Iterable[Host], choices: Choices) -> set[str]:
    """As Node names. gpu_skip_nodes takes inventory names, too."""
    named = set(choices.skip_nodes)
    return named | {host.node for host in hosts if host.node and host.name in named}


def plan_nodes(
    hosts: Sequence[Host], cluster: Cluster, choices: Choices, decide: Callable[[Host, Node, Cluster], NodePlan]
) -> tuple[NodePlan, ...]:
    """Nodes that are out of service come first, then the others by name."""
    aside, out = set_aside(hosts, choices), nodes_out(cluster)

    def plan(host: Host) -> NodePlan:
        if host.name in aside or host.node in aside:
            return NodePlan(host, SKIP, "it is in gpu_skip_nodes")
        if host.node is None or not host.facts:
            return NodePlan(host, MIGRATE, "it couldn't be read")  # the findings refuse it
        return decide(host, cluster.nodes[host.node], cluster)

    def place(plan: NodePlan) -> tuple[bool, bool, str]:
        return plan.action == SKIP, plan.host.node not in out, natural(plan.host.node or plan.host.name)

    return tuple(sorted(map(plan, hosts), key=place))


def check_turns(
    plans: Sequence[NodePlan], cluster: Cluster, choices: Choices, inventory: Collection[str]
) -> list[Finding]:
    """A node that is out of service is finished before another one starts."""
    in_run = {plan.host.node for plan in plans if plan.action != SKIP}
    aside, out = set_aside((plan.host for plan in plans), choices), nodes_out(cluster)
    starting = any(plan.action not in (SKIP, DISCARD) and plan.host.node not in out for plan in plans)
    taken_out_by = {name: f"taken out by: {turn.operation}" for name, turn in cluster.turns.items()}
    by_operator = {name for name, node in cluster.nodes.items() if in_operators_upgrade(node, cluster)} - out
    taken_out_by |= dict.fromkeys(
        by_operator, "taken out by: the operator's own upgrade. Let that end, or set the node aside"
    )
    findings = [
        kinds.NODE_IN_FLIGHT(name, evidence=[f"phase: {cluster.nodes[name].phase}", taken_out_by.get(name, "")])
        for name in sorted((out | by_operator) - in_run - aside)
        if starting
    ]
    unknown = [name for name in choices.skip_nodes if name not in cluster.nodes and name not in inventory]
    return findings + [
        kinds.SKIP_UNKNOWN(None, f"gpu_skip_nodes names {name}, which doesn't exist.") for name in unknown
    ]


def check_foreign_turns(
    plans: Sequence[NodePlan], cluster: Cluster, choices: Choices, own: Collection[str]
) -> list[Finding]:
    """Only the operation that took a node out knows in what state its host is."""
    aside = set_aside((plan.host for plan in plans), choices)
    names = {plan.host.node for plan in plans} - aside
    return [
        kinds.FOREIGN_TURN(name, f"An unfinished `{turn.operation}` has the node out of service.")
        for name, turn in cluster.turns.items()
        if name in names and turn.operation not in own
    ]


def batches(plans: Sequence[NodePlan], cluster: Cluster, limit: int) -> list[int]:
    """For Ansible's `serial`, which only arranges the work: the turns enforce the limit."""
    out = nodes_out(cluster)
    resumed = sum(plan.action != SKIP and plan.host.node in out for plan in plans)
    return [resumed, limit] if resumed else [limit]


def gpu_counts(plans: Sequence[NodePlan], cluster: Cluster, limit: int) -> tuple[int, int]:
    """What the cluster offers with every node in service, and the least that it offers during the run."""
    offered = {name: _count(node.allocatable) for name, node in cluster.gpu_nodes.items()}
    work = [plan for plan in plans if plan.action not in (SKIP, DISCARD) and plan.host.node]
    offered |= {str(plan.host.node): _count(plan.resources or {}) for plan in work}
    sizes = batches(plans, cluster, limit)
    counts = [offered[str(plan.host.node)] for plan in work]
    rest = counts[sizes[0] :]
    dips = [sum(counts[: sizes[0]]), *(sum(rest[start : start + limit]) for start in range(0, len(rest), limit))]
    return sum(offered.values()), sum(offered.values()) - max(dips)


def _count(resources: dict[str, int]) -> int:
    return sum(gpu_resources(resources).values())
