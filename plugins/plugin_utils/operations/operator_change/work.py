# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a change to the operator does with one node."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...cluster import holds
from ...cluster.fence import Labels
from ...cluster.node_update import read_node, update_node
from ...engine.operation import Proof, TakeOut, Work
from ...engine.outcome import Outcome, Status
from ...engine.tools import Tools
from ...engine.turn_taking import keep_drained
from ...kube.errors import ClusterError
from ...model.facts import Facts
from ...model.node import Node
from ...model.workloads import Pod
from ...operator.drivers import read_sources
from ...operator.images import Driver
from ...operator.probes import Probe
from ...operator.proof import free_gpus, prove_gpus, resource_complaint, wait_for_resources, wait_for_stack
from ...operator.trial import Trial, try_node
from ...state.turns import Turn
from . import steps
from .renewal import Renewal, stack_for
from .steps import Step

_DONE = {
    steps.RESUME: Status.UPGRADED,
    steps.UPGRADE: Status.UPGRADED,
    steps.MOVE: Status.MOVED,
    steps.RESTART: Status.RESTARTED,
}


@dataclass(frozen=True)
class _OperatorWork(Work):
    step: Step
    namespace: str

    def _probe(self, tools: Tools) -> Probe:
        return replace(tools.probe, namespace=self.namespace)

    def _prove_gpus(self, tools: Tools, pods: list[Pod]) -> None:
        """On a node whose GPUs are all in use, the pods that use them are the proof."""
        node = read_node(tools.api, self.name)
        if resource_complaint(node, self.step.resources) or free_gpus(tools.api, node):
            prove_gpus(tools.api, self.name, self.step.resources, pods, tools.timeouts, self._probe(tools))


@dataclass(frozen=True)
class RenewNode(_OperatorWork):
    going_back: bool = False

    def try_first(self, tools: Tools) -> None:
        step, restarts = self.step, self.step.source is not None and self.step.drains
        trial = Trial(
            node=self.name,
            labels={**read_node(tools.api, self.name).labels, **step.labels},
            required=[component for component in stack_for(tools.api, step).components if component != "driver"],
            driver=Driver(str(step.source), read_sources(tools.api).get(str(step.source), {})) if restarts else None,
        )
        try_node(tools.api, trial, tools.timeouts, self._probe(tools))

    def take_out(self, tools: Tools, node: Node, turn: Turn | None) -> TakeOut:
        if not node.ready:
            raise ClusterError(f"{node.name} isn't Ready. Fix it, or name it in gpu_skip_nodes.")
        renewal = Renewal(tools, self.namespace, self.step)
        needs_drain = renewal.needs_drain
        return TakeOut(
            drain=renewal.drain_policy if needs_drain else None,
            was_cordoned=holds.cordoned_by_others(node),
            touched=not needs_drain or holds.in_controllers_hands(node),
            work=turn.work if turn else {steps.HOST_DRIVER: self.step.source is None},
        )

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        renewal = Renewal(tools, self.namespace, self.step)
        if renewal.needs_drain:
            keep_drained(tools.api, self.name, replace(tools.pace, drain=renewal.drain_policy), tools.say)
        self._prove_gpus(tools, renewal.renew())
        node = update_node(tools.api, self.name, annotations={holds.KEEP_CORDON: None})
        outcome = Outcome(Status.ROLLED_BACK if self.going_back else _DONE[self.step.action], driver=self.step.wanted)
        # Held again until the run ends, should the DaemonSet change once more.
        labels: Labels | None = {holds.SKIP: "true"} if holds.HOLD in node.annotations else None
        return Proof(outcome, labels, node.record and replace(node.record, resources=node.allocatable))


@dataclass(frozen=True)
class AwaitNode(_OperatorWork):
    """For a node that needs no turn, and doesn't serve yet."""

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        api, name, step = tools.api, self.name, self.step

        def meanwhile(component: str) -> None:
            if component == "driver" and read_node(api, name).has_host_driver:
                raise _DriverOnHost  # only now has the operator found that

        tools.say(f"{name}: waiting until it serves")
        try:
            pods = wait_for_stack(api, name, stack_for(api, step), tools.timeouts, meanwhile)
        except _DriverOnHost:
            pods = wait_for_stack(api, name, stack_for(api, replace(step, source=None)), tools.timeouts)
        wait_for_resources(api, name, tools.timeouts, lambda node: resource_complaint(node, step.resources))
        self._prove_gpus(tools, pods)
        return Proof(Outcome(Status.SERVING))


class _DriverOnHost(Exception):
    pass
