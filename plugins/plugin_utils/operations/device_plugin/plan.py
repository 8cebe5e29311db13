# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which nodes need their runtime changed, and what stands against the plugin."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ...checks import run_kinds as kinds
from ...checks.problems import from_problem
from ...checks.refusals.runtime import check_managed
from ...cluster.eviction import pods_to_evict
from ...cluster.plan import RESUME, SKIP, NodePlan
from ...cluster.survey import Cluster
from ...engine.proof import gets_operator_plugin
from ...model.finding import Finding
from ...model.hosts import Host
from ...model.lookup import dig, name_of, own_gpus
from ...model.node import Node, describe_resources, gpu_resources
from .release import Wanted

OPERATION = "device_plugin"
SET_RUNTIME = "set-runtime"
VERIFY = "verify"


def decide(host: Host, node: Node, cluster: Cluster) -> NodePlan:
    """`resources` is what the node offers now, and so must offer again before it leaves its turn."""
    turn = cluster.turns.get(node.name)
    evictions = tuple(pods_to_evict(cluster.pods_on(node.name)))
    if turn and turn.operation == OPERATION:
        resources = dig(turn.work, "goal.resources") if turn.touched else node.baseline
        resources = resources and (host.expected_resources or resources)
        return NodePlan(host, RESUME, "an earlier run stopped in its turn", resources, evictions)
    if not own_gpus(host):
        gone = (kinds.NOT_DONE(node.name, "The Node should have GPUs, and its host has none on the PCI bus."),)
        return NodePlan(host, SKIP, "it has no NVIDIA GPU", unmet=gone if node.has_gpu else ())
    reasons = {
        "the toolkit is missing or of another version": host.rehearsal.toolkit_needed,
        "NVIDIA's runtime isn't the default": not _default_works(host),
    }
    if reason := ", and ".join(text for text, holds in reasons.items() if holds):
        return NodePlan(host, SET_RUNTIME, reason, node.baseline, evictions)
    return NodePlan(host, VERIFY, "", node.baseline, drains=False)


def plugin_is_stuck(node: Node, cluster: Cluster) -> bool:
    """One that met the old runtime, or lost its registration, offers nothing until it starts again."""
    return not gpu_resources(node.allocatable) and any(pod.component == "plugin" for pod in cluster.pods_on(node.name))


def check_host(plan: NodePlan, cluster: Cluster, has_repository: bool) -> Iterator[Finding]:
    """Only the lowest layer that is in the way."""
    host, name = plan.host, name_of(plan.host)
    if gets_operator_plugin(cluster.nodes[name], cluster.policy) or cluster.operands_on(name, "plugin"):
        yield kinds.OPERATOR_PLUGIN(name, "", [pod.title for pod in cluster.operands_on(name, "plugin")])
    elif not host.has_host_driver:
        fix = "Install the driver, reboot, and run again. Or let the operator bring it, with `install`."
        yield kinds.DRIVER_NOT_WORKING(name, "The host has no NVIDIA driver.", fix=fix)
    elif host.facts.mismatch or host.facts.smi.status != "ok":
        versions = [f"{place}: {version}" for place, version in asdict(host.facts.versions).items() if version]
        answer = f"nvidia-smi: {host.facts.smi.message or host.facts.smi.status}"
        yield kinds.DRIVER_NOT_WORKING(name, "", [answer, *versions])
    elif plan.drains:
        problems = host.rehearsal.problems
        yield from (from_problem(name, each) for each in problems if each.id != "runtime-toolkit-missing")
        if plan.action == SET_RUNTIME:
            yield from check_managed(host)
        if not host.rehearsal.toolkit_offered and not has_repository:
            yield kinds.TOOLKIT_UNAVAILABLE(name)


def check_plugin(wanted: Wanted, nodes: Sequence[Node], cluster: Cluster) -> Iterator[Finding]:
    """A DaemonSet knows nothing of --limit, so every node on which it would land counts."""
    if cluster.record and not cluster.record.finished:
        yield kinds.MIGRATION_UNFINISHED(None)
    ours = {node.name for node in nodes}
    for node in cluster.nodes.values():
        if not wanted.lands_on(node, labelled=node.name in ours):
            if node.name in ours:
                yield kinds.PLUGIN_CANNOT_LAND(node.name, "", [f"DaemonSet {wanted.daemonset.title}"])
            continue
        plugins = [pod for pod in cluster.pods_on(node.name) if pod.component == "plugin"]
        if node.name not in ours and any(pod.operand for pod in plugins):
            yield kinds.OPERATOR_PLUGIN(node.name, "", [pod.title for pod in plugins])
        elif others := [pod.title for pod in plugins if not pod.operand and not wanted.daemonset.owns(pod)]:
            yield kinds.OTHER_PLUGIN(node.name, "", others)
        elif not plugins and gpu_resources(node.allocatable):
            offer = f"The node offers {describe_resources(node.allocatable)}, and runs no plugin of NVIDIA's"
            yield kinds.OTHER_PLUGIN(node.name, "", [offer])


def _default_works(host: Host) -> bool:
    runtime = host.facts.runtime
    usable = [handler.name for handler in runtime.handlers if handler.binary_exists]
    return runtime.default_handler in usable
