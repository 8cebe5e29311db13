# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A turn without phases, as `repair` and `device_plugin` take it, and the proof that ends it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..cluster.evidence import explain
from ..cluster.node_update import read_node, read_pods_on
from ..cluster.survey import Cluster
from ..cluster.waiting import wait_for_node
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ClusterError, DeadlineError
from ..model.hosts import Host
from ..model.node import Node, describe_resources, gpu_resources
from ..model.workloads import Pod
from ..operator.probes import Probe
from ..operator.proof import (
    STANDALONE_STACK,
    Stack,
    Timeouts,
    operator_stack,
    prove_gpus,
    resource_complaint,
    restart_stuck_pods,
    wait_for_resources,
    wait_for_stack,
)
from ..state import labels as label
from ..state.turns import mark_touched
from .turn_taking import Pace, take_out
from .verification import verify_hosts


@dataclass(frozen=True)
class Goal:
    """What a node must offer. With neither field it has no plugin, and only its host can be proven."""

    resources: dict[str, int] | None = None
    gpus: int = 0  # from the PCI bus: the least, since sharing and MIG make more of them

    def __bool__(self) -> bool:
        return bool(self.resources or self.gpus)

    def complaint(self, node: Node) -> str:
        if self.resources or not node.ready:
            return resource_complaint(node, self.resources)
        if sum(gpu_resources(node.allocatable).values()) < self.gpus or node.allocatable != node.capacity:
            return (
                f"it offers {describe_resources(node.allocatable)}, of a capacity of "
                f"{describe_resources(node.capacity)}, and has {self.gpus} GPUs on the PCI bus. "
                "If that is intended, state it in gpu_expected_resources"
            )
        return ""


@dataclass(frozen=True)
class Service:
    api: Api
    name: str
    timeouts: Timeouts
    probe: Probe

    def take_out(self, operation: str, pace: Pace, work: Object, say: Callable[[str], None]) -> Node:
        """From here on the host may be half changed. `work` stays with the turn, for the run that has to finish it."""
        take_out(self.api, read_node(self.api, self.name), operation, pace, say)
        mark_touched(self.api, self.name, work)
        return read_node(self.api, self.name)

    def wait_for_boot(self, boot_id: str) -> None:
        """Until then, the Node's status is that of the boot before."""

        def complaint(node: Node) -> str:
            if boot_id and node.boot_id != boot_id:
                return "its kubelet hasn't reported since the reboot"
            return "" if node.ready else "it isn't Ready"

        wait_for_node(self.api, self.name, self.timeouts.resource_timeout, complaint)

    def restart_plugin(self) -> None:
        """One that started over a broken driver or runtime may wait for ever, or sit in a long back-off."""
        stack = self._stack()
        for pod in stack.pods(read_pods_on(self.api, self.name), "plugin"):
            self.api.delete(paths.of("pods", pod.namespace, pod.name))
        restart_stuck_pods(self.api, self.name, stack)

    def prove_drained(self, goal: Goal) -> None:
        node, pods = self._wait_for(goal)
        prove_gpus(self.api, self.name, node.allocatable, pods, self.timeouts, self.probe)

    def prove_serving(self, goal: Goal) -> str:
        """Evicts nothing. The answer is `verified`, or `busy` if no GPU was free for the test pod."""
        node, _pods = self._wait_for(goal)
        cluster = Cluster(nodes={self.name: node}, pods=tuple(read_pods_on(self.api, self.name)))
        host = Host(self.name, self.name, expected_resources=node.allocatable)
        rows, failures = verify_hosts(self.api, cluster, [host], self.probe)
        if failures:
            raise ClusterError("\n".join((failures[0].summary, *failures[0].evidence)))
        return rows[0].status

    def _wait_for(self, goal: Goal) -> tuple[Node, list[Pod]]:
        stack = self._stack()
        pods = wait_for_stack(self.api, self.name, stack, self.timeouts)
        try:
            return wait_for_resources(self.api, self.name, self.timeouts, goal.complaint), pods
        except DeadlineError as error:
            raise DeadlineError(f"{error}\n{explain(self.api, stack.pods(pods, 'plugin')[0])}") from None

    def _stack(self) -> Stack:
        """The operator may run plugin and toolkit over the host's driver."""
        node = read_node(self.api, self.name)
        policy = next(self.api.items(paths.CLUSTER_POLICIES), None)
        if not gets_operator_plugin(node, policy):
            return STANDALONE_STACK
        own_toolkit = node.labels.get(label.DEPLOY_TOOLKIT) != "true"
        return operator_stack(policy, [label.DEPLOY_DRIVER, *[label.DEPLOY_TOOLKIT] * own_toolkit])


def gets_operator_plugin(node: Node, policy: Object | None) -> bool:
    enabled = policy is not None and policy["spec"].get("devicePlugin", {}).get("enabled", True)
    return enabled and not node.fenced and node.labels.get(f"{label.DEPLOY}device-plugin", "true") == "true"
