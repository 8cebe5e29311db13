# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Nodes whose driver will come from another object, although its pod goes on running until their turn.

A pod without an owner survives its DaemonSet, and its anti-affinity keeps the next one waiting. From v26.7.0 the
operator orphans the ClusterPolicy's pods when groups take over. For a group that gives way to another, we do.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..cluster.node_update import read_pods_on
from ..cluster.survey import Cluster
from ..kube import paths
from ..kube.api import Api
from ..model.workloads import Pod
from .change import Change
from .drivers import POLICY, Operands, Sources, driver_pod, selecting

SWITCHES_FROM = "v26.7.0"


@dataclass(frozen=True)
class Succession:
    replaced: frozenset[str] = frozenset()  # the groups that can't stay beside their successors
    nodes: frozenset[str] = frozenset()  # those whose driver pods are orphaned, or will be


def plan_succession(change: Change, cluster: Cluster) -> Succession:
    operands, sources = Operands.of(cluster.daemonsets), change.sources(cluster)
    staying = {name: spec for name, spec in sources.items() if name not in change.groups.to_remove}

    def collides(group: str) -> bool:
        nodes = (each for node in cluster.nodes.values() for each in (node, change.labelled(node)))
        return any(selecting({group: sources[group]}, node) and selecting(staying, node) for node in nodes)

    replaced = frozenset((*change.groups.to_recreate, *filter(collides, set(change.groups.to_remove) & sources.keys())))
    meanwhile: Sources = {name: spec for name, spec in sources.items() if name in staying or name not in replaced}
    running = {name: operands.source_running(cluster.pods_on(name)) for name in cluster.nodes}
    already = {pod.node for pod in cluster.pods if pod.orphaned} & cluster.nodes.keys()
    nodes = (
        name
        for name, source in running.items()
        if source is not None and (source in replaced or source not in selecting(meanwhile, cluster.nodes[name]))
    )
    return Succession(replaced, frozenset((*nodes, *already)))


def end_orphans(api: Api, node: str) -> None:
    """No label takes them off a node."""
    for pod in read_pods_on(api, node):
        if pod.orphaned:
            api.delete(paths.of("pods", pod.namespace, pod.name))


def orphan_driver(api: Api, operands: Operands, pods: list[Pod]) -> None:
    """Without the labels that its DaemonSet selects, it isn't adopted again."""
    pod = driver_pod(pods)
    if pod and not pod.orphaned and operands.source_running(pods) != POLICY:
        selector = operands.daemonsets[pod.owner_name].raw["spec"]["selector"]["matchLabels"]
        metadata = {"labels": dict.fromkeys(selector), "ownerReferences": None}
        api.patch(paths.of("pods", pod.namespace, pod.name), {"metadata": metadata})
