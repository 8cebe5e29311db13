# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# pylint: disable=redundant-keyword-arg  # it misses the fields that a dataclass inherits
"""Giving a node that is out of service the operator's current pods."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ...cluster import holds
from ...cluster.eviction import DrainPolicy
from ...cluster.node_update import read_node, read_pods_on, update_node
from ...cluster.waiting import node_states, states, wait_until_none
from ...engine.proof import wait_in_turn
from ...engine.tools import Tools
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.errors import ApiError, ClusterError, DeadlineError
from ...kube.values import lookup
from ...model.node import Node
from ...model.workloads import Pod
from ...operator.drivers import Operands, driver_pod, read_sources, running_version
from ...operator.proof import Stack, operator_stack, restart_stuck_pods
from ...operator.succession import end_orphans
from ...state import labels as label
from .steps import Step

_OWNER = "nvidia.com/gpu-operator.driver.owner"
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
class CurrentStack(Stack):
    """A pod of an earlier revision doesn't count, however ready it is."""

    operands: Operands = field(default_factory=Operands)

    def pods(self, pods: Iterable[Pod], component: str) -> list[Pod]:
        return [pod for pod in super().pods(pods, component) if not self.operands.is_outdated(pod)]


def stack_for(api: Api, step: Step) -> Stack:
    policy = next(api.items(paths.CLUSTER_POLICIES), None)
    return operator_stack(policy, (label.DEPLOY_DRIVER,) if step.source is None else ())


def group_patch(api: Api, step: Step) -> dict[str, str]:
    """From v26.7.0 an owner label picks the driver, and a new selector label alone doesn't make the operator set it."""
    by_owner = "default" in read_sources(api).get(step.source or "", {})
    return {**step.labels, **({_OWNER: str(step.source)} if by_owner else {})}


class Renewal:
    def __init__(self, tools: Tools, namespace: str, step: Step) -> None:
        self._tools, self._api, self._step, self._name = tools, tools.api, step, step.node
        self._namespace = namespace
        self._operands = Operands.read(self._api, namespace).knowing(holds.hold_of(read_node(self._api, self._name)))
        self._moves = bool(step.labels) and step.source is not None
        self._spec = read_sources(self._api).get(step.source, {}) if step.source is not None else {}
        self._handed_at: float | None = None

    @property
    def needs_drain(self) -> bool:
        """Operands restart under running pods; only the driver needs them gone."""
        return self._moves or "driver" in self._operands.outdated(read_pods_on(self._api, self._name))

    @property
    def drain_policy(self) -> DrainPolicy:
        """Without a wait of the user's, it has the controller's. Our drain would evict what that waits for."""
        drain = self._tools.pace.drain
        if drain.wait_for_jobs:
            return drain
        wait = lookup(self._upgrade_policy(), "waitForCompletion", {})
        timeout = wait.get("timeoutSeconds") or drain.wait_for_jobs_timeout
        return replace(drain, wait_for_jobs=wait.get("podSelector", ""), wait_for_jobs_timeout=timeout)

    def _upgrade_policy(self) -> Object:
        if "default" in self._spec or "upgradePolicy" in self._spec:  # from v26.7.0, each group has its own
            return self._spec.get("upgradePolicy", {})
        return lookup(next(self._api.items(paths.CLUSTER_POLICIES), None), "spec.driver.upgradePolicy", {})

    def renew(self) -> list[Pod]:
        """Returns the node's pods, once they are current and ready."""
        with self._showing_states():
            self._join_group()
            self._restart_config_readers()
            pods = self._renew_pods()
            has_driver = self._step.drains and self._step.source is not None
            if has_driver and self._automatic(read_node(self._api, self._name)):
                self._wait_for_done()
        return pods

    def _automatic(self, node: Node) -> bool:
        return holds.has_controller(node) and lookup(self._spec, "upgradePolicy.autoUpgrade", True)

    def _join_group(self) -> None:
        """The old driver must be gone before the new group's starts."""
        if self._moves:
            update_node(self._api, self._name, {label.DEPLOY_DRIVER: "false"})
            end_orphans(self._api, self._name)
            query = {"fieldSelector": f"spec.nodeName={self._name}"}
            query["labelSelector"] = "app.kubernetes.io/component=nvidia-driver"
            wait_until_none(self._api, paths.of("pods", self._namespace), self._tools.timeouts.timeout, **query)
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
            pods = wait_in_turn(self._tools, self._name, stack, self._meanwhile)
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
        pods = wait_in_turn(self._tools, self._name, driver_alone, self._meanwhile)
        started = max(pod.started or pod.created for pod in driver_alone.pods(pods, "driver"))
        earlier = [pod for pod in pods if pod.operand and pod.component != "driver" and pod.created < started]
        # A validator that stops removes the file for which a new toolkit waits, and its successor needs that toolkit.
        for pod in sorted(earlier, key=lambda pod: pod.component != "validator"):
            self._api.delete(paths.of("pods", pod.namespace, pod.name))
            if pod.component == "validator":
                query = {"fieldSelector": f"metadata.name={pod.name}"}
                wait_until_none(self._api, paths.of("pods", pod.namespace), self._tools.timeouts.timeout, **query)

    def _meanwhile(self, component: str, node: Node) -> None:
        pods = read_pods_on(self._api, self._name)
        for pod in pods:
            if pod.component == component and self._operands.is_outdated(pod) and not pod.deleted:
                if pod is driver_pod(pods) and self._automatic(node) and not pod.orphaned:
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
