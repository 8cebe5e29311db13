# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a migration or a rollback does with each node."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from ...checks.run_kinds import NOT_DONE
from ...cluster.eviction import pods_to_evict
from ...cluster.plan import CLEAN_AGAIN, DISCARD, MIGRATE, RESUME, ROLL_BACK, SKIP, NodePlan
from ...cluster.survey import Cluster
from ...model.hosts import Host
from ...model.lookup import name_of, own_gpus
from ...model.node import Node
from ...operator.proof import resource_complaint
from ...state import labels as label
from ...state.labels import Phase

MIGRATED = "it is migrated already"
NO_HOST_DRIVER = "it has no host driver"
SERVED = "the operator serves it already"
LOST_RECORD = "its Node has lost its record, and its host has a snapshot"


def decide_migration(host: Host, node: Node, cluster: Cluster) -> NodePlan:
    dirty = bool(host.rehearsal.packages or host.rehearsal.runfile)
    resources = host.expected_resources or (node.record.resources if node.record else None)

    def work(action: str, reason: str, resources: dict[str, int] | None, drains: bool = True) -> NodePlan:
        evictions = tuple(pods_to_evict(cluster.pods_on(node.name))) if drains else ()
        return NodePlan(host, action, reason, resources, evictions, drains)

    if node.phase in label.OUT_OF_SERVICE or (node.phase and node.name in cluster.turns):
        only_proof_left = node.phase in (Phase.HANDED_OVER, Phase.DONE) and not dirty
        return work(RESUME, f"it stopped in the phase {node.phase}", resources, not only_proof_left)
    if node.phase is None and cluster.record and host.facts.snapshot and _was_taken(host, node, cluster):
        turn = cluster.turns.get(node.name)
        return work(RESUME, LOST_RECORD, resources or (turn.work.get("resources") if turn else None) or node.baseline)
    resources = resources or node.baseline
    if node.phase == Phase.DONE or cluster.runs_operator_driver(node.name):
        if not dirty:
            return NodePlan(host, SKIP, MIGRATED, resources)
        if host.facts.install_method != "apt" or not node.record or node.record.driver_owner == "operator":
            return work(CLEAN_AGAIN, "host packages are installed beside the operator's", resources)
    if not host.has_host_driver:
        return NodePlan(host, SKIP, NO_HOST_DRIVER)
    if node.phase is None and not dirty and cluster.operands_on(node.name, "toolkit"):
        return NodePlan(host, SKIP, SERVED, resources)
    return work(MIGRATE, "", resources)


def judge_skipped(plan: NodePlan, cluster: Cluster, gets_driver: bool) -> NodePlan:
    """A node that needs no migration must serve. `gets_driver`: an operator will supply one to a node without."""
    host, node = plan.host, cluster.nodes.get(plan.host.node or "")
    if node is None or plan.reason not in (MIGRATED, NO_HOST_DRIVER, SERVED) or not (own_gpus(host) or node.has_gpu):
        return plan
    complaint = resource_complaint(node, plan.resources) and resource_complaint(node, host.expected_resources)
    if not complaint or (gets_driver and joins(plan, cluster)):
        return plan
    fix = "" if plan.reason != NO_HOST_DRIVER else "Run `install`, or install a driver. Or use gpu_skip_nodes."
    return replace(
        plan, unmet=(NOT_DONE(node.name, f"The node is skipped, since {plan.reason}, but {complaint}.", fix=fix),)
    )


def joins(plan: NodePlan, cluster: Cluster) -> bool:
    """Whether the node has never been ours to migrate, and has yet to get its GPUs from the operator."""
    node = cluster.nodes.get(plan.host.node or "")
    new = plan.reason == NO_HOST_DRIVER or (plan.reason == MIGRATED and node is not None and node.phase is None)
    return bool(node and new and own_gpus(plan.host) and not node.baseline)


def runtime_layout(host: Host, node: Node) -> str:
    runtime = host.facts.runtime
    layout = (node.runtime, runtime.distribution, runtime.config_version, sorted(runtime.config_files))
    return hashlib.sha256(repr(layout).encode()).hexdigest()[:10]


def layout_of(plan: NodePlan, cluster: Cluster) -> str:
    node = cluster.nodes[name_of(plan.host)]
    recorded = plan.action != MIGRATE and node.record and node.record.runtime_layout  # its host has changed since
    return recorded or runtime_layout(plan.host, node)


def first_of_each_layout(work: Sequence[NodePlan], cluster: Cluster) -> set[str]:
    """The nodes that show whether the operator's runtime config outlives a boot, where none has yet."""
    done = (node.record for node in cluster.nodes.values() if node.phase == Phase.DONE and node.record)
    first = {record.runtime_layout: "" for record in done if record.proven_boot}
    for plan in (plan for plan in work if plan.host.second_reboot is not False):
        first.setdefault(layout_of(plan, cluster), name_of(plan.host))
    return set(first.values()) - {""}


def decide_rollback(host: Host, node: Node, cluster: Cluster) -> NodePlan:
    resources = host.expected_resources or (node.record.resources if node.record else None)
    if node.phase == Phase.ROLLING_BACK and host.has_lost_snapshot and _is_whole(host):
        return NodePlan(host, ROLL_BACK, "its snapshot is lost, and its driver is back", resources, drains=False)
    if node.phase not in (None, Phase.PENDING):
        evictions = tuple(pods_to_evict(cluster.pods_on(node.name)))
        return NodePlan(host, ROLL_BACK, f"it is in the phase {node.phase}", resources, evictions)
    if node.phase is None and cluster.record and _has_migrations_snapshot(host) and _was_taken(host, node, cluster):
        evictions = tuple(pods_to_evict(cluster.pods_on(node.name)))
        return NodePlan(host, ROLL_BACK, LOST_RECORD, resources, evictions)
    if node.phase and node.name in cluster.turns:
        return NodePlan(host, ROLL_BACK, "only its cordon is left to undo", resources, drains=False)
    if node.phase and _has_migrations_snapshot(host):
        return NodePlan(host, DISCARD, "only its snapshot is left to remove", resources, drains=False)
    return NodePlan(host, SKIP, "it hasn't been migrated", resources)


def _is_whole(host: Host) -> bool:
    return host.has_host_driver and host.facts.smi.status == "ok"


def _has_migrations_snapshot(host: Host) -> bool:
    """That of a repair holds the driver alone."""
    return bool(host.rehearsal.exists) and host.rehearsal.components != ("driver",)


def _was_taken(host: Host, node: Node, cluster: Cluster) -> bool:
    """For a Node without a phase: whether it was registered anew after its turn began."""
    return node.name in cluster.turns or not (host.has_host_driver and host.facts.toolkit_version)
