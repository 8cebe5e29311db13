# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# pylint: disable=redundant-keyword-arg  # it misses the fields that a dataclass inherits
"""The least that cures a node, from its diagnosis. Pure functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...checks import access, driver_target, hardware, next_boot
from ...checks import run_kinds as kinds
from ...checks.driver_target import check_driver_target
from ...checks.problems import DPKG_BROKEN, from_problem
from ...checks.refusals.losses import BASELINE
from ...cluster.eviction import pods_to_evict
from ...cluster.plan import SKIP, NodePlan
from ...cluster.survey import Cluster
from ...diagnosis import driver, handover, mismatch, plugin
from ...engine import reboots
from ...engine.proof import Goal
from ...model.finding import DRIVER, ERROR, HARDWARE, RUNTIME, Finding
from ...model.hosts import Host
from ...model.lookup import gpus_short, name_of, own_gpus
from ...model.node import Node, gpu_resources
from ...state import labels as label
from ...state.labels import Phase
from ...state.turns import Turn

OPERATION = "repair"

REBOOT = "reboot"
REBUILD = "rebuild"  # the module if need be, and the initramfs; then a reboot
CHANGE_VERSION = "change-version"
GO_BACK = "go-back"
PROVE = "prove"  # someone else has mended it, and only a reboot and the proof are left
RESTART_PLUGIN = "restart-plugin"
RELEASE = "release"  # an earlier run stopped in the drain, and there is nothing to cure

_BY_REBUILD = {mismatch.MISMATCH.id, driver.NOT_LOADED.id, next_boot.NO_MODULE.id}
_BY_VERSION = _BY_REBUILD | {
    driver.FABRIC_MISMATCH.id,
    driver_target.TOO_OLD.id,
    driver.UNUSABLE.id,
    driver.NOT_INITIALISED.id,
}
_NO_FAULTS = (access.INCOMPLETE.id, handover.UNFINISHED.id)
_BY_RESTART = {plugin.UNREGISTERED.id, plugin.NO_DEVICES.id}


@dataclass(frozen=True)
class Cure(NodePlan):
    goal: Goal = field(default_factory=Goal)
    version: str = ""
    resumed: bool = False  # the same work was begun before, so the host may be half changed
    mig_layout: list[list[str]] = field(default_factory=list)  # to make again after the reboot


def decide(host: Host, node: Node, cluster: Cluster, diagnosis: Sequence[Finding], going_back: bool) -> Cure:
    """`diagnosis` is this node's. The host's rehearsal names the `version` that is asked for, if any."""
    turn = cluster.turns.get(node.name)
    if (turn and turn.operation != OPERATION) or node.phase in label.OUT_OF_SERVICE:
        reason = "another playbook has it out of service"
        return Cure(host, SKIP, reason) if turn else _left(host, reason)  # the engine refuses another's turn
    # Our own turn is no fault, and what couldn't be read is for the engine to refuse.
    errors = [found for found in diagnosis if found.severity == ERROR and found.id not in _NO_FAULTS]
    cure = _go_back(host, node) if going_back else _least(host, errors)
    goal, layout = _goal(host, node, cluster, errors), reboots.mig_layout(host, node)
    if turn and turn.touched:
        cure = _resume(host, turn, cure, going_back)
        goal, layout = Goal(**turn.work["goal"]), turn.work.get("mig_layout", [])
    elif turn and cure.action in (SKIP, RESTART_PLUGIN):
        cure = Cure(host, RELEASE, "an earlier run stopped in its drain", drains=False)
    if cure.action == SKIP:
        return cure
    if goal and host.expected_resources:
        goal = Goal(host.expected_resources)
    evictions = tuple(pods_to_evict(cluster.pods_on(node.name))) if cure.drains else ()
    return replace(cure, goal=goal, resources=goal.resources, evictions=evictions, mig_layout=layout)


def check(cure: Cure, cluster: Cluster) -> Iterator[Finding]:
    host, name = cure.host, name_of(cure.host)
    if cure.unmet:  # its findings may be those of another machine
        yield from access.check_identity(host, cluster, may_have_rebooted=name in cluster.turns)
    if cure.action == SKIP or not cure.drains:
        return
    if cure.resumed:
        return  # what the rehearsal finds wrong is our own unfinished work
    yield from _check_proof(cure, cluster)
    if cure.action == GO_BACK and not host.rehearsal.exists:
        yield kinds.SNAPSHOT_MISSING(name, fix="Run `repair` without gpu_repair_rollback.")
    if cure.action == GO_BACK:
        yield from next_boot.check_older_kernel(host)
    if cure.action == REBOOT and host.facts.dpkg_interrupted:
        yield DPKG_BROKEN(name, "dpkg is at work or was cut off, so the host may not come back from a reboot.")
    if cure.action != REBOOT:
        yield from (from_problem(name, problem) for problem in host.rehearsal.problems)
    if cure.action == CHANGE_VERSION:
        yield from check_driver_target(cure.version, host.facts.module_type, [host])
        if _in_migration(cluster.nodes[name]):
            yield kinds.SNAPSHOT_TAKEN(name, "", [f"It is in the phase {cluster.nodes[name].phase}"])


def _check_proof(cure: Cure, cluster: Cluster) -> Iterator[Finding]:
    host, node = cure.host, cluster.nodes[name_of(cure.host)]
    turn = cluster.turns.get(node.name)
    if turn and turn.touched:
        return
    yield from reboots.check_return(node, cluster, cure.goal, cure.mig_layout)
    lacks_by_fault = any(fault.reboot_cures for fault in hardware.errors_of(host))
    if cure.goal.gpus and not lacks_by_fault and gpu_resources(node.allocatable) and plugin.offers_too_few(host, node):
        yield BASELINE(
            node.name, "", [reboots.capacity_line(node), f"It has {len(own_gpus(host))} GPUs on the PCI bus"]
        )


def _least(host: Host, errors: Sequence[Finding]) -> Cure:
    faults = {finding.id for finding in errors if finding.layer == DRIVER}
    if mismatch.has_stray_library(host):
        return _uncured(host, "a stray library", errors)
    if driver.NOT_LOADED.id in faults and host.facts.secure_boot and host.facts.dkms and host.facts.versions.on_disk:
        return _uncured(host, "a module of DKMS that isn't loaded under Secure Boot", errors)  # it may be unsigned
    sick = [finding for finding in errors if finding.layer == HARDWARE]
    lasting = {fault.kind.id for fault in hardware.errors_of(host) if not fault.reboot_cures}
    if beyond := [finding for finding in sick if lasting & {finding.id, *finding.symptoms} or not host.has_host_driver]:
        return _uncured(host, ", ".join(finding.id for finding in beyond), beyond)
    version, library = host.rehearsal.version, host.facts.versions.library
    moves = version and (version != library or host.rehearsal.install or driver.FABRIC_MISMATCH.id in faults)
    if host.has_host_driver and moves and faults <= _BY_VERSION:
        return Cure(host, CHANGE_VERSION, f"from {library} to {version}", version=version)
    if host.has_host_driver and faults and faults <= _BY_REBUILD:
        by_reboot = faults == {mismatch.MISMATCH.id} and mismatch.cure_of(host) == mismatch.REBOOT
        return Cure(host, REBOOT if by_reboot else REBUILD, ", ".join(sorted(faults)))
    if sick and not faults:
        return Cure(host, REBOOT, ", ".join(finding.id for finding in sick))
    if errors and {finding.id for finding in errors} <= _BY_RESTART:
        return Cure(host, RESTART_PLUGIN, errors[0].id, drains=False)
    if errors:
        uncured = [found for found in errors if found.id not in _BY_REBUILD | _BY_RESTART] or errors
        return _uncured(host, ", ".join(found.id for found in uncured), uncured)
    if version and not host.has_host_driver:
        return _left(host, f"it has no host driver that could move to {version}")
    return Cure(host, SKIP, "it is healthy" if host.has_host_driver else "it has no host driver")


def _uncured(host: Host, cause: str, errors: Sequence[Finding]) -> Cure:
    left = (kinds.NO_CURE(name_of(host), f"Left alone: {f.id}. {f.summary}", f.evidence, fix=f.fix) for f in errors)
    return Cure(host, SKIP, f"no cure for {cause}", unmet=tuple(left))


def _left(host: Host, reason: str) -> Cure:
    return Cure(host, SKIP, reason, unmet=(kinds.NOT_DONE(name_of(host), f"The node is left alone: {reason}."),))


def _go_back(host: Host, node: Node) -> Cure:
    saved = _saved_version(host)
    if not host.rehearsal.exists:
        missing = kinds.SNAPSHOT_MISSING(name_of(host), fix="Leave the node out, with --limit or gpu_skip_nodes.")
        return Cure(host, SKIP, "it has no snapshot", unmet=(missing,))
    if _in_migration(node) or not host.has_host_driver:
        return _left(host, "its snapshot is a migration's, which `rollback` restores")
    if not (host.rehearsal.packages or host.rehearsal.problems) and saved == host.driver_version:
        return Cure(host, SKIP, "it is as in its snapshot")
    return Cure(host, GO_BACK, f"from {host.driver_version} back to {saved}", version=saved)


def _resume(host: Host, turn: Turn, afresh: Cure, going_back: bool) -> Cure:
    begun = turn.work["action"]
    reason = f"an earlier run stopped in its {begun}"
    if begun == GO_BACK or (begun == CHANGE_VERSION and going_back):
        if host.has_lost_snapshot and host.has_host_driver:
            return Cure(host, PROVE, f"{reason}, its snapshot is lost, and it has a driver", resumed=True)
        saved = _saved_version(host)
        return Cure(host, GO_BACK, reason, version=saved, resumed=begun == GO_BACK)
    if begun == CHANGE_VERSION:
        return Cure(host, CHANGE_VERSION, reason, version=turn.work["version"], resumed=True)
    if begun == PROVE:
        return Cure(host, PROVE, reason, resumed=True)
    if afresh.action in (REBOOT, CHANGE_VERSION, GO_BACK):
        return afresh
    # On a host that is whole by now, a rebuild changes nothing and only proves it.
    return Cure(host, REBUILD, reason, resumed=True)


def _goal(host: Host, node: Node, cluster: Cluster, errors: Sequence[Finding]) -> Goal:
    """A broken node gives no baseline. Its capacity outlives the plugin by some minutes, and the record for good."""
    no_runtime = any(finding.layer == RUNTIME for finding in errors) and not gpu_resources(node.allocatable)
    if not reboots.has_plugin(node, cluster) or no_runtime:
        return Goal()
    if node.baseline and not errors:
        return Goal(node.baseline)
    if gpu_resources(node.capacity) and not gpus_short(host, node, node.capacity):
        return Goal(node.capacity)
    if node.record and node.record.resources:
        return Goal(node.record.resources)
    return Goal(gpus=max(len(own_gpus(host)), 1))


def _saved_version(host: Host) -> str:
    return (host.facts.snapshot and host.facts.snapshot.driver_version) or ""


def _in_migration(node: Node) -> bool:
    """A node that still waits is whole, and the migration takes its snapshot anew."""
    return node.phase not in (None, Phase.PENDING) and (node.record is None or node.record.way_back)
