# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which nodes a migration takes under its care, and what it records of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..kube.values import lookup
from ..model.node import Node
from ..state import labels as label
from ..state.labels import Phase
from ..state.record import ClusterRecord, NodeRecord
from . import fence
from .survey import Cluster


@dataclass(frozen=True)
class Known:
    """What the plan has learnt of a node whose host is in this run."""

    driverless: bool = False
    resources: dict[str, int] | None = None
    driver: str | None = None
    mig_profile: str | None = None
    mig_layout: list[list[str]] = field(default_factory=list)
    group_labels: dict[str, str] = field(default_factory=dict)
    runtime_layout: str = ""
    lost_record: bool = False  # its Node was registered anew after its turn began


@dataclass(frozen=True)
class Enrolment:
    node: str
    labels: fence.Labels
    record: NodeRecord | None  # None: the node leaves the migration


def plan_enrolments(cluster: Cluster, known: Mapping[str, Known], driver_owner: str) -> list[Enrolment]:
    nodes = (node for name, node in cluster.nodes.items() if node.has_gpu or name in known)
    planned = (_enrolment(cluster, node, known.get(node.name), driver_owner) for node in nodes)
    return [enrolment for enrolment in planned if enrolment and _changes(cluster.nodes[enrolment.node], enrolment)]


def stand_in_record(migration: ClusterRecord, resources: dict[str, int] | None) -> NodeRecord:
    """The record for a Node that has lost its own. Without `resources`, any GPU will do in a rollback."""
    # Nobody knows what labels it had, so it keeps those by which a plugin selects it.
    labels = dict.fromkeys((label.PCI, label.GPU_PRESENT), "true")
    record = NodeRecord(resources, labels, driver_owner=migration.driver_owner, operator_ran=True)
    if migration.adopted_values is None:
        return record
    parts = {"driver": label.DEPLOY_DRIVER, "toolkit": label.DEPLOY_TOOLKIT}
    on_host = (name for part, name in parts.items() if not lookup(migration.adopted_values, f"{part}.enabled", True))
    return replace(record, served_by="operator", held_back=tuple(on_host))


def _enrolment(cluster: Cluster, node: Node, known: Known | None, driver_owner: str) -> Enrolment | None:
    record = node.record
    waiting = node.phase == Phase.PENDING and node.name not in cluster.turns
    if known and known.driverless:
        return Enrolment(node.name, fence.as_found(node, record), None) if record and waiting else None
    if known and known.lost_record and cluster.record:
        record = replace(stand_in_record(cluster.record, known.resources), driver_before=known.driver)
        return Enrolment(node.name, {}, _with_group(record, node, known))
    if record is None or (node.phase == Phase.DONE and record.driver_owner != driver_owner):
        return _first_enrolment(cluster, node, known, driver_owner)
    if waiting and record.resources is None:
        record = replace(record, resources=node.baseline)
    if known:
        record = replace(record, resources=known.resources or record.resources)
    if known and waiting:
        record = replace(record, driver_before=known.driver, mig_profile=known.mig_profile, mig_layout=known.mig_layout)
        record = _with_group(replace(record, runtime_layout=known.runtime_layout), node, known)
    return Enrolment(node.name, fence.waiting(record) if waiting else {}, record)


def _first_enrolment(cluster: Cluster, node: Node, known: Known | None, driver_owner: str) -> Enrolment | None:
    record = NodeRecord(
        resources=(known.resources if known else None) or node.baseline,
        labels=fence.managed_labels(node.labels),
        driver_owner=driver_owner,
        driver_before=known.driver if known else node.labels.get(label.DRIVER_VERSION),
        mig_profile=known.mig_profile if known else None,
        mig_layout=known.mig_layout if known else [],
        runtime_layout=known.runtime_layout if known else "",
    )
    record = _with_group(record, node, known) if known else record
    has_standalone = any(pod.component == "plugin" and not pod.operand for pod in cluster.pods_on(node.name))
    if cluster.policy is None or (has_standalone and not cluster.runs_operator_driver(node.name)):
        return Enrolment(node.name, {**fence.waiting(record), label.PHASE: Phase.PENDING}, record)

    record = replace(record, served_by="operator", held_back=_to_hold_back(cluster, node, driver_owner))
    if cluster.runs_operator_driver(node.name):  # it never served with a host driver that it could go back to
        return Enrolment(node.name, {label.PHASE: Phase.DONE}, replace(record, way_back=False)) if known else None
    if known is None and (node.fenced or not _would_be_disturbed(cluster, node, driver_owner)):
        return None
    return Enrolment(node.name, {**fence.waiting(record), label.PHASE: Phase.PENDING}, record)


def _with_group(record: NodeRecord, node: Node, known: Known) -> NodeRecord:
    overwritten = {name: node.labels[name] for name in known.group_labels if name in node.labels}
    return replace(record, group_labels=known.group_labels, labels={**record.labels, **overwritten})


def _is_on(cluster: Cluster, component: str) -> bool:
    return bool(lookup(cluster.policy, f"spec.{component}.enabled", True))


def _to_hold_back(cluster: Cluster, node: Node, driver_owner: str) -> tuple[str, ...]:
    """What doesn't run on the node yet. Stopping a toolkit that runs would take the node's runtime handler along."""
    held = {
        label.DEPLOY_DRIVER: driver_owner == "operator",
        label.DEPLOY_TOOLKIT: cluster.runs_operator_driver(node.name) or not cluster.operands_on(node.name, "toolkit"),
        label.DEPLOY_MIG_MANAGER: not _is_on(cluster, "migManager"),
    }
    return tuple(name for name, hold in held.items() if hold)


def _would_be_disturbed(cluster: Cluster, node: Node, driver_owner: str) -> bool:
    """A node outside this run that merely joined a working operator is left to it."""
    if not _is_on(cluster, "toolkit"):
        return True
    on_the_host = not _is_on(cluster, "driver") or node.labels.get(label.DEPLOY_DRIVER) == "pre-installed"
    return driver_owner == "operator" and on_the_host


def _changes(node: Node, enrolment: Enrolment) -> bool:
    return enrolment.record != node.record or any(node.labels.get(k) != v for k, v in enrolment.labels.items())
