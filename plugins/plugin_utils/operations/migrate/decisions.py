# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a migration or a rollback does with each node."""

from __future__ import annotations

from ...cluster.eviction import pods_to_evict
from ...cluster.plan import CLEAN_AGAIN, DISCARD, MIGRATE, RESUME, ROLL_BACK, SKIP, NodePlan
from ...cluster.survey import Cluster
from ...model.hosts import Host
from ...model.node import Node
from ...state import labels as label
from ...state.labels import Phase

MIGRATED = "it is migrated already"
NO_HOST_DRIVER = "it has no host driver"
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
        return NodePlan(host, SKIP, "the operator serves it already", resources)
    return work(MIGRATE, "", resources)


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
