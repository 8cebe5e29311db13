# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# pylint: disable=redundant-keyword-arg  # it misses the fields that a dataclass inherits
"""One node's turn: out of service, new pods, the proof, and back."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from ...cluster import holds
from ...cluster.node_update import read_node, read_pods_on, update_node
from ...cluster.waiting import node_states, states, wait_until_none
from ...engine.turn_taking import Pace, put_back, take_out
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.errors import ApiError, ClusterError, DeadlineError
from ...kube.values import lookup
from ...model.node import Node
from ...model.workloads import Pod
from ...operator.drivers import Operands, driver_pod, read_sources, running_version
from ...operator.images import Driver
from ...operator.probes import Probe
from ...operator.proof import (
    Stack,
    Timeouts,
    free_gpus,
    operator_stack,
    prove_gpus,
    resource_complaint,
    restart_stuck_pods,
    wait_for_resources,
    wait_for_stack,
)
from ...operator.trial import Trial, try_node
from ...state import labels as label
from ...state.turns import Turn, claim_turn, mark_touched
from . import steps
from .steps import OPERATION, Step

_OWNER = "nvidia.com/gpu-operator.driver.owner"
_POLL_SECONDS = 2
_REMIND_SECONDS = 20
_NUDGE_SECONDS = 2
# The controller watches no pod, and would look at the node again in two minutes. These steps it may always repeat.
_NUDGES = {
    holds.RESTARTING: holds.VALIDATING,
    holds.VALIDATING: holds.RESTARTING,
    holds.FAILED: holds.VALIDATING,
    holds.REQUIRED: None,
}


@dataclass(frozen=True)
class Tools:
    api: Api
    namespace: str
    pace: Pace
    timeouts: Timeouts
    probe: Probe
    say: Callable[[str], None]


@dataclass(frozen=True)
class CurrentStack(Stack):
    """A pod of an earlier revision doesn't count, however ready it is."""

    operands: Operands = field(default_factory=Operands)

    def pods(self, pods: Iterable[Pod], component: str) -> list[Pod]:
        return [pod for pod in super().pods(pods, component) if not self.operands.is_outdated(pod)]


def stack_for(api: Api, step: Step) -> Stack:
    policy = next(api.items(paths.CLUSTER_POLICIES), None)
    return operator_stack(policy, (label.DEPLOY_DRIVER,) if step.source is None else ())


def prove(tools: Tools, step: Step, pods: list[Pod]) -> None:
    """On a node whose GPUs are all in use, the pods that use them are the proof."""
    node = read_node(tools.api, step.node)
    if resource_complaint(node, step.resources) or free_gpus(tools.api, node):
        prove_gpus(tools.api, step.node, step.resources, pods, tools.timeouts, tools.probe)


def group_patch(api: Api, step: Step) -> dict[str, str]:
    """From v26.7.0 an owner label picks the driver, and a new selector label alone doesn't make the operator set it."""
    by_owner = "default" in read_sources(api).get(step.source or "", {})
    return {**step.labels, **({_OWNER: str(step.source)} if by_owner else {})}


class NodeTurn:
    def __init__(self, tools: Tools, step: Step) -> None:
        self._tools, self._api, self._step, self._name = tools, tools.api, step, step.node
        hold = holds.hold_of(read_node(self._api, self._name))
        self._operands = Operands.read(self._api, tools.namespace).knowing(hold)
        self._moves = bool(step.labels) and step.source is not None
        self._spec = read_sources(self._api).get(step.source, {}) if step.source is not None else {}
        self._handed_at: float | None = None
        self._polled_at = 0.0
        self._waiting_for = ""

    def try_first(self) -> None:
        """Tries the node while it still serves."""
        node, step = read_node(self._api, self._name), self._step
        restarts = step.source is not None and step.drains
        trial = Trial(
            node=self._name,
            labels={**node.labels, **step.labels},
            required=[component for component in stack_for(self._api, step).components if component != "driver"],
            driver=Driver(str(step.source), self._spec) if restarts else None,
        )
        try_node(self._api, trial, self._tools.timeouts, self._tools.probe)

    def take(self) -> dict[str, float]:
        """The timeline of the turn."""
        with self._showing_states():
            turn = self._take_out()
            mark_touched(self._api, self._name)
            self._join_group()
            self._restart_config_readers()
            pods = self._renew_pods()
            if (
                self._step.drains
                and self._step.source is not None
                and self._automatic(read_node(self._api, self._name))
            ):
                self._wait_for_done()
            prove(self._tools, self._step, pods)
            update_node(self._api, self._name, annotations={holds.KEEP_CORDON: None})
            # Held again until the run ends, should the DaemonSet change once more.
            held = holds.HOLD in read_node(self._api, self._name).annotations
            put_back(self._api, self._name, {holds.SKIP: "true"} if held else None)
        return {"cordoned": turn.since, "in-service": round(time.time(), 1)}

    def _take_out(self) -> Turn:
        found, pace = read_node(self._api, self._name), self._tools.pace
        node = replace(found, cordoned=holds.cordoned_by_others(found))
        if not node.ready:
            raise ClusterError(f"{node.name} isn't Ready. Fix it, or name it in gpu_skip_nodes.")
        # Operands restart under running pods; only the driver needs them gone.
        undrained = not (self._moves or "driver" in self._operands.outdated(read_pods_on(self._api, node.name)))
        if undrained or holds.in_controllers_hands(found):
            work = {steps.HOST_DRIVER: self._step.source is None}
            turn = Turn(OPERATION, node.cordoned, round(time.time(), 1), touched=True, work=work)
            turn = claim_turn(self._api, node.name, turn, pace.limit, pace.set_aside)
            update_node(self._api, node.name, cordoned=True)
            if undrained:
                return turn
        self._tools.say(f"{node.name}: cordoning and draining")
        if not pace.drain.wait_for_jobs:  # our drain would evict what the controller is told to wait for
            wait = lookup(self._policy(), "waitForCompletion", {})
            timeout = wait.get("timeoutSeconds") or pace.drain.wait_for_jobs_timeout
            drain = replace(pace.drain, wait_for_jobs=wait.get("podSelector", ""), wait_for_jobs_timeout=timeout)
            pace = replace(pace, drain=drain)
        return take_out(self._api, node, OPERATION, pace, self._tools.say)

    def _policy(self) -> Object:
        if "default" in self._spec or "upgradePolicy" in self._spec:  # from v26.7.0, each group has its own
            return self._spec.get("upgradePolicy", {})
        return lookup(next(self._api.items(paths.CLUSTER_POLICIES), None), "spec.driver.upgradePolicy", {})

    def _automatic(self, node: Node) -> bool:
        return holds.has_controller(node) and lookup(self._spec, "upgradePolicy.autoUpgrade", True)

    def _join_group(self) -> None:
        """The old driver must be gone before the new group's starts."""
        if self._moves:
            update_node(self._api, self._name, {label.DEPLOY_DRIVER: "false"})
            query = {"fieldSelector": f"spec.nodeName={self._name}"}
            query["labelSelector"] = "app.kubernetes.io/component=nvidia-driver"
            wait_until_none(self._api, paths.of("pods", self._tools.namespace), self._tools.timeouts.timeout, **query)
        if (
            self._step.source is not None
            and read_node(self._api, self._name).labels.get(label.DEPLOY_DRIVER) == "false"
        ):
            update_node(self._api, self._name, {**group_patch(self._api, self._step), label.DEPLOY_DRIVER: "true"})

    def _restart_config_readers(self) -> None:
        """GFD and the MPS daemon read the plugin's config too, and as seldom."""
        pods = read_pods_on(self._api, self._name) if self._operands.stale_plugin else []
        if any(pod.uid == self._operands.stale_plugin for pod in pods):
            for pod in pods:
                if pod.operand and pod.component in ("gfd", "mps"):
                    self._api.delete(paths.of("pods", pod.namespace, pod.name))

    def _renew_pods(self) -> list[Pod]:
        needed = stack_for(self._api, self._step)
        stack = CurrentStack(needed.components, by_operator=True, operands=self._operands)
        restart_stuck_pods(self._api, self._name, stack)
        try:
            if self._step.drains and "driver" in stack.components:
                self._restart_drivers_users(replace(stack, components=("driver",)))
            pods = wait_for_stack(self._api, self._name, stack, self._tools.timeouts, self._meanwhile)
        except DeadlineError as error:
            state = holds.state_of(read_node(self._api, self._name))
            raise DeadlineError(f"{error}\nIts upgrade state is {state or 'not set'}.") from None
        if self._step.wanted and running_version(pods) != self._step.wanted:
            raise ClusterError(f"{self._name} runs the driver {running_version(pods)}, not {self._step.wanted}.")
        return pods

    def _restart_drivers_users(self, driver_alone: Stack) -> None:
        """Waits for the new driver, and ends the operands from before it, whose CDI specs name the old libraries.

        From v0.12.0 the driver manager leaves them running if the old pod has unloaded its driver.
        """
        pods = wait_for_stack(self._api, self._name, driver_alone, self._tools.timeouts, self._meanwhile)
        started = max(pod.created for pod in driver_alone.pods(pods, "driver"))
        for pod in pods:
            if pod.operand and pod.created < started and not pod.deleted:
                self._api.delete(paths.of("pods", pod.namespace, pod.name))

    def _meanwhile(self, component: str) -> None:
        if component == self._waiting_for and time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        self._waiting_for, self._polled_at = component, time.monotonic()
        node, pods = read_node(self._api, self._name), read_pods_on(self._api, self._name)
        if not node.cordoned:
            update_node(self._api, self._name, cordoned=True)
        if component == "driver" and steps.has_host_driver(node):
            raise ClusterError(f"The operator found a working nvidia-smi on {self._name}, and so installs no driver.")
        for pod in pods:
            if pod.component == component and self._operands.is_outdated(pod) and not pod.deleted:
                if pod is driver_pod(pods) and self._automatic(node):
                    self._ask_controller(node)
                else:
                    self._api.delete(paths.of("pods", pod.namespace, pod.name), preconditions={"uid": pod.uid})

    def _ask_controller(self, node: Node) -> None:
        if self._handed_at is not None and holds.state_of(node) == holds.FAILED:
            raise ClusterError(
                f"The operator gave {self._name} the state {holds.FAILED} before it restarted the driver. "
                f"See `kubectl get events --field-selector involvedObject.name={self._name}`."
            )
        if self._handed_at is None or time.monotonic() - self._handed_at >= _REMIND_SECONDS:
            holds.hand_to_controller(self._api, node)
            self._handed_at = time.monotonic()

    def _wait_for_done(self) -> None:
        """The label is stale until the controller has seen the new pod, so it is read only now that this is ready."""
        state, since, timeout = None, 0.0, self._tools.timeouts.resource_timeout
        for items in states(self._api, paths.NODES, timeout, 1, fieldSelector=f"metadata.name={self._name}"):
            for raw in items:
                node = Node.parse(raw)
                if holds.state_of(node) != state:
                    state, since = holds.state_of(node), time.monotonic()
                if not node.cordoned:
                    update_node(self._api, self._name, cordoned=True)
                elif state == holds.DONE:
                    return
                elif state in _NUDGES and time.monotonic() - since >= _NUDGE_SECONDS:
                    self._nudge(raw["metadata"]["resourceVersion"], _NUDGES[state])
        raise DeadlineError(f"{self._name} has the upgrade state {state} after {timeout} s. Is the operator running?")

    def _nudge(self, version: str, state: str | None) -> None:
        metadata = {"labels": {label.UPGRADE_STATE: state}, "annotations": {holds.KEEP_CORDON: "true"}}
        try:
            self._api.patch(f"{paths.NODES}/{self._name}", {"metadata": {**metadata, "resourceVersion": version}})
        except ApiError as error:
            if error.status != 409:  # the controller was quicker
                raise

    @contextlib.contextmanager
    def _showing_states(self) -> Iterator[None]:
        over = threading.Event()

        def show() -> None:
            shown = holds.DONE
            with contextlib.suppress(ClusterError):
                for node in node_states(self._api, self._name, 7 * 24 * 3600):
                    if over.is_set():
                        return
                    if (state := holds.state_of(node)) and state != shown:
                        self._tools.say(f"{self._name}: {(shown := state)}")

        threading.Thread(target=show, daemon=True).start()
        try:
            yield
        finally:
            over.set()


def wait_until_serving(tools: Tools, step: Step) -> None:
    """For a node without a turn. Only now may the operator find that its driver is on the host."""
    api = tools.api

    def meanwhile(component: str) -> None:
        if component == "driver" and steps.has_host_driver(read_node(api, step.node)):
            raise _DriverOnHost

    try:
        pods = wait_for_stack(api, step.node, stack_for(api, step), tools.timeouts, meanwhile)
    except _DriverOnHost:
        pods = wait_for_stack(api, step.node, stack_for(api, replace(step, source=None)), tools.timeouts)
    wait_for_resources(api, step.node, tools.timeouts, lambda node: resource_complaint(node, step.resources))
    prove(tools, step, pods)


class _DriverOnHost(Exception):
    pass
