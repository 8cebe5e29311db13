# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# pylint: disable=redundant-keyword-arg  # it misses the fields that a dataclass inherits
"""What `patch` does with each node, from its host's rehearsal. Pure functions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ....module_utils._host.patch import model
from ...checks import run_kinds as kinds
from ...checks.patch_kinds import BOOT_CHOICE, KEPT, KURED, MOVING
from ...checks.problems import STALE_LISTS, from_problem
from ...checks.refusals.losses import BASELINE
from ...cluster.eviction import pods_to_evict
from ...cluster.plan import SKIP, NodePlan
from ...cluster.survey import Cluster
from ...engine import reboots
from ...engine.proof import Goal
from ...model.finding import Finding
from ...model.hosts import Host
from ...model.lookup import name_of, some
from ...model.node import Node
from ...state import labels as label
from ...state.turns import Turn

OPERATION = "patch"

PATCH = "patch"
REBOOT = "reboot"  # and no packages
GO_BACK = "go-back"
CONFIRM = "confirm"  # it serves on its new kernel, which has yet to become the default
RELEASE = "release"  # an earlier run stopped in the drain, and there is nothing to do


@dataclass(frozen=True)
class Step(NodePlan):
    goal: Goal = field(default_factory=Goal)
    mig_layout: list[list[str]] = field(default_factory=list)
    by_operator: bool = False  # its driver comes from a pod
    resumed: bool = False  # the host may be half changed

    @property
    def patch(self) -> model.Patch:
        return self.host.rehearsal.patch


def decide(host: Host, node: Node, cluster: Cluster, rebooted: bool) -> Step:
    """`rebooted`: the scope is reboot, and an unfinished run of it has done this node."""
    turn, rehearsal = cluster.turns.get(node.name), host.rehearsal
    if (turn and turn.operation != OPERATION) or node.phase in label.OUT_OF_SERVICE:
        reason = "another playbook has it out of service"
        unmet = () if turn else (kinds.NOT_DONE(node.name, f"The node is left alone: {reason}."),)
        return Step(host, SKIP, reason, unmet=unmet)  # the engine refuses another's turn
    if turn and turn.touched:
        step = _resume(host, turn)
    else:
        by_operator = cluster.runs_operator_driver(node.name) and not host.has_host_driver
        resources = (host.expected_resources or node.baseline) if reboots.has_plugin(node, cluster) else None
        step = replace(_afresh(host, rebooted), goal=Goal(resources), mig_layout=reboots.mig_layout(host, node))
        step = replace(step, by_operator=by_operator)
        if step.action != SKIP and not resources and (by_operator or reboots.has_plugin(node, cluster)):
            unhealthy = BASELINE(node.name, "", [reboots.capacity_line(node)], fix=f"Run `diagnose`. {BASELINE.fix}")
            step = Step(host, SKIP, "its GPUs don't serve as it is", unmet=(unhealthy,))
        if turn and step.action == SKIP:
            step = replace(step, action=RELEASE, reason="an earlier run stopped in its drain", drains=False)
    if rehearsal.patch.withheld:
        step = replace(step, unmet=(*step.unmet, from_problem(node.name, rehearsal.patch.withheld)))
    if step.action == SKIP:
        return step
    evictions = tuple(pods_to_evict(cluster.pods_on(node.name))) if step.drains else ()
    return replace(step, resources=step.goal.resources, evictions=evictions)


def check(step: Step, cluster: Cluster) -> Iterator[Finding]:
    name, patch = name_of(step.host), step.patch
    if not step.resumed:
        yield from (from_problem(name, p) for p in step.host.rehearsal.problems if p.id == STALE_LISTS.id)
    by_reason = defaultdict(list)
    for key, reason in patch.kept.items():
        by_reason[reason].append(key)
    if by_reason:
        yield KEPT(name, f"Kept back: {some(patch.kept)}.", (f"{some(keys)}: {why}" for why, keys in by_reason.items()))
    if step.action not in (PATCH, REBOOT):
        return
    if patch.changes:
        yield MOVING(name, f"Moving: {some([change.key for change in patch.changes])}.", map(str, patch.changes))
    if patch.boot_notes:
        yield BOOT_CHOICE(name, " ".join(patch.boot_notes))
    if not step.resumed:
        yield from reboots.check_return(cluster.nodes[name], cluster, step.goal, step.mig_layout)
        if kured := [pod.title for pod in cluster.pods_on(name) if any(_is_kured(c.image) for c in pod.containers)]:
            yield KURED(name, "", kured)


def _afresh(host: Host, rebooted: bool) -> Step:
    """A host's own trouble holds no other node up, since a fleet always has one with a full disk."""
    rehearsal, patch = host.rehearsal, host.rehearsal.patch
    if problems := [problem for problem in rehearsal.problems if problem.id != STALE_LISTS.id]:
        unmet = tuple(from_problem(name_of(host), problem) for problem in problems)
        return Step(host, SKIP, f"it can't be patched: {problems[0].id}", unmet=unmet)
    if rehearsal.unfinished == model.REVERT:
        return _going_back(host)
    if rehearsal.unfinished == model.INSTALL or (patch.has_work and not rebooted):
        reboot = f"reboot: {'; '.join(patch.reboot)}" if patch.reboot else "no reboot, unless a package asks for one"
        return Step(host, PATCH if patch.changes else REBOOT, reboot)
    if rehearsal.unfinished:
        return Step(host, CONFIRM, "an earlier run stopped before it confirmed the patch", drains=False)
    if rebooted:
        return Step(host, SKIP, "it has had its reboot, and other nodes still wait for theirs")
    return Step(host, SKIP, "the rest is kept back" if patch.kept or patch.withheld else "it is up to date")


def _resume(host: Host, turn: Turn) -> Step:
    work, rehearsal = turn.work, host.rehearsal
    if work["action"] == GO_BACK or rehearsal.unfinished == model.REVERT:
        step = _going_back(host)
    else:
        step = Step(host, work["action"], f"an earlier run stopped in its {work['action']}")
        if rehearsal.unfinished == model.CONFIRM and rehearsal.patch.changes:
            later = "The earlier run's patch is finished first, and further updates have come since. Run again."
            step = replace(step, unmet=(kinds.NOT_DONE(name_of(host), later),))
    goal = Goal(host.expected_resources) if host.expected_resources else Goal(**work["goal"])
    return replace(step, goal=goal, mig_layout=work["mig_layout"], by_operator=work["by_operator"], resumed=True)


def _going_back(host: Host) -> Step:
    unmet = kinds.NOT_DONE(name_of(host), "An earlier run began to take the patch back, and this one finishes that.")
    return Step(host, GO_BACK, "an earlier run stopped on its way back", unmet=(unmet,))


def _is_kured(image: str) -> bool:
    return image.rpartition("/")[2].partition("@")[0].partition(":")[0] == "kured"
