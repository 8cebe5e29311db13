# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What `patch` does with one node."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

from ...cluster.node_update import read_node, update_node
from ...engine import proof
from ...engine.operation import Proof, TakeOut, Tasks, Work
from ...engine.outcome import Outcome, Status
from ...engine.tools import Tools
from ...kube import paths
from ...kube.api import Object
from ...kube.errors import ClusterError
from ...model.facts import Facts
from ...model.node import Node
from ...operator.images import Driver, driver_for
from ...operator.proof import Stack, operator_stack, restart_stuck_pods, wait_for_fresh_status
from ...operator.trial import Trial, try_node
from ...state import labels as label
from ...state.turns import Turn, read_turns
from . import decisions
from .decisions import Step

_PATCH = Tasks(serving="patch_fetch", drained="patch_node", returned="patch_confirm")
_TASKS = {
    decisions.PATCH: _PATCH,
    decisions.REBOOT: _PATCH,
    decisions.GO_BACK: Tasks(drained="patch_go_back", returned="patch_confirm"),
    decisions.CONFIRM: Tasks(returned="patch_confirm"),
}
_DONE = {decisions.PATCH: Status.PATCHED, decisions.REBOOT: Status.REBOOTED, decisions.GO_BACK: Status.ROLLED_BACK}


@dataclass(frozen=True)
class PatchNode(Work):
    plan: Step

    @property
    def tasks(self) -> Tasks:
        step = self.plan
        # The driver image was tried for this kernel alone.
        request = {**step.host.rehearsal.request, "kernel": step.patch.kernel if step.by_operator else ""}
        tasks = _TASKS.get(step.action, Tasks())
        variables = {"request": request, "mig_layout": step.mig_layout}
        return replace(tasks, serving="" if step.resumed else tasks.serving, variables=variables)

    def try_first(self, tools: Tools) -> None:
        step = self.plan
        if not step.goal:
            return
        proof.pull_test_images(tools, self.name)
        node = read_node(tools.api, self.name)
        trial = Trial(
            node=self.name,
            labels=node.labels,
            required=(),
            driver=_driver(tools, node) if step.by_operator else None,
            kernel=step.patch.kernel,
            known_broken=not node.baseline or step.action == decisions.GO_BACK,
            unloads=False,
        )
        try_node(tools.api, trial, tools.timeouts, tools.probe)

    def take_out(self, tools: Tools, node: Node, turn: Turn | None) -> TakeOut:
        step = self.plan
        work = {"action": step.action, "goal": asdict(step.goal), "mig_layout": step.mig_layout}
        return replace(super().take_out(tools, node, turn), work={**work, "by_operator": step.by_operator})

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        step, api = self.plan, tools.api
        if step.action == decisions.RELEASE:
            return Proof(Outcome(Status.RELEASED))
        if step.action == decisions.CONFIRM:
            if step.goal:
                proof.prove_serving(tools, self.name, step.goal, self._stack(tools))
            return Proof(Outcome(Status.PATCHED))
        proof.wait_for_boot(tools, self.name, facts.boot_id or "")
        if step.goal:
            stack = self._stack(tools)
            wait_for_fresh_status(api, self.name, "", stack, tools.timeouts)
            if step.patch.moves_toolkit and not (step.by_operator or step.patch.reboot):
                proof.restart_plugin(api, self.name)
            elif step.resumed:
                restart_stuck_pods(api, self.name, stack)
            proof.prove_restarted(tools, self.name, step.goal, stack)
        if step.action != decisions.GO_BACK and label.REBOOT_OWED in read_node(api, self.name).annotations:
            update_node(api, self.name, annotations={label.REBOOT_OWED: None})
        driver = facts.versions.loaded or step.host.driver_version  # the operator's stays as it was
        return Proof(Outcome(_DONE[step.action], driver=driver, kernel=facts.kernel.running))

    def undo(self, tools: Tools) -> Work | None:
        if self.plan.action in (decisions.PATCH, decisions.REBOOT) and read_turns(tools.api)[self.name].touched:
            return PatchNode(replace(self.plan, action=decisions.GO_BACK, resumed=True))
        return None

    def _stack(self, tools: Tools) -> Stack:
        return operator_stack(_policy(tools)) if self.plan.by_operator else proof.stack_over_host(tools.api, self.name)


def _policy(tools: Tools) -> Object:
    policy = next(tools.api.items(paths.CLUSTER_POLICIES), None)
    if policy is None:
        raise ClusterError("The cluster has no ClusterPolicy, so after a reboot nothing would bring the driver back.")
    return policy


def _driver(tools: Tools, node: Node) -> Driver:
    driver = driver_for(_policy(tools), tools.api.items(paths.NVIDIA_DRIVERS), node.labels)
    if driver is None:
        raise ClusterError(f"No driver of the operator selects {node.name}, so it would have none after a reboot.")
    return driver
