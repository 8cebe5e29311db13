# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a run reads before it plans."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..checks.refusals.drain import is_out
from ..cluster.eviction import awaited_pods
from ..cluster.holds import in_operators_upgrade
from ..cluster.plan import SKIP, UNREAD, Choices, NodePlan
from ..cluster.rights import missing_rights
from ..cluster.survey import Cluster, read_cluster, read_jobs
from ..cluster.waiting import node_states
from ..kube.api import Api
from ..model.hosts import Host, match_nodes
from ..model.workloads import Pod
from ..state.turns import unavailable_limit
from .domains import Domains

_KUBELET_SECONDS = 60


@dataclass(frozen=True)
class Fleet:
    cluster: Cluster
    hosts: Sequence[Host] = ()  # those of the run, matched to their Nodes
    choices: Choices = field(default_factory=Choices)
    inventory: Collection[str] = ()  # every host's name
    missing_rights: tuple[str, ...] = ()
    controller_boot_id: str = ""  # of the machine that runs Ansible

    @cached_property
    def set_aside(self) -> set[str]:
        """As Node names. gpu_skip_nodes takes inventory names, too."""
        named = set(self.choices.skip_nodes)
        return named | {host.node for host in self.hosts if host.node and host.name in named}

    @cached_property
    def out(self) -> set[str]:
        return nodes_out(self.cluster)

    @cached_property
    def limit(self) -> int:
        nodes = {*self.cluster.gpu_nodes, *(host.node for host in self.hosts if host.node)}
        return unavailable_limit(self.choices.max_unavailable, len(nodes))

    @cached_property
    def domains(self) -> Domains:
        names = sorted({*self.cluster.gpu_nodes, *(host.node for host in self.hosts if host.node and host.facts.gpus)})
        nodes, choices = (self.cluster.nodes[name] for name in names if name in self.cluster.nodes), self.choices
        return Domains.among(nodes, choices.topology_key, choices.max_unavailable_per_domain, self.set_aside)

    def awaited(self, plan: NodePlan) -> list[Pod]:
        """The pods that the node's drain would wait for."""
        pods = self.cluster.pods_on(plan.host.node or "") if plan.drains and self.takes_turn(plan) else []
        return awaited_pods(pods, self.choices.drain.wait_for_jobs or plan.awaits)

    def takes_turn(self, plan: NodePlan) -> bool:
        return plan.action not in (SKIP, UNREAD) and (plan.drains or plan.cordons or plan.host.node in self.out)


def nodes_out(cluster: Cluster) -> set[str]:
    """Those that a turn of ours, a migration's phase or the operator's own upgrade has out of service."""
    return {
        name for name, node in cluster.nodes.items() if is_out(node, cluster) or in_operators_upgrade(node, cluster)
    }


def read_fleet(api: Api, given: Sequence[Host], choices: Choices, inventory: Collection[str], rights: bool) -> Fleet:
    """Reads the cluster and matches the hosts to it. With `rights`, also asks what the account may not do."""
    cluster = read_cluster(api)
    fleet = Fleet(cluster, match_nodes(given, cluster.nodes), choices)
    # A host that an interrupted run has just rebooted is back before its kubelet has said so.
    resumed = fleet.out - fleet.set_aside
    boots = {host.node: host.facts.boot_id for host in fleet.hosts if host.node in resumed and host.facts}
    late = {name: boot for name, boot in boots.items() if name and boot != cluster.nodes[name].boot_id}
    for name, boot in late.items():
        any(node.boot_id == boot for node in node_states(api, name, _KUBELET_SECONDS))
    lacking = tuple(missing_rights(api)) if rights else ()
    cluster = read_cluster(api) if late else cluster
    nodes = {*cluster.gpu_nodes, *(host.node for host in fleet.hosts)}
    cluster = replace(cluster, jobs=read_jobs(api, (pod for pod in cluster.pods if pod.node in nodes)))
    return Fleet(cluster, fleet.hosts, choices, inventory, lacking, _controller_boot_id())


def _controller_boot_id() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
