# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Proving that a node serves its GPUs: the pods of each layer, the resources, and a pod that uses one."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from . import labels as label
from . import paths
from .api import Api, Object
from .errors import ClusterError, DeadlineError
from .evidence import explain
from .node import Node, describe_resources, gpu_resources
from .node_update import read_node, read_pods_on
from .probes import GpuBusy, GpuPodFailed, Probe, PullWatch, run_gpu_pod
from .values import lookup
from .waiting import pod_states, wait_for_node
from .workloads import Pod, free_resources

_LAYERS = ("driver", "toolkit", "plugin", "validator")
_ADMISSION_SECONDS = 30


@dataclass(frozen=True)
class Patience:
    timeout: int = 1200  # for the pods: building a driver takes minutes
    resource_timeout: int = 300
    max_restarts: int = 4  # a driver pod often crashes once or twice at first, and heals


@dataclass(frozen=True)
class Stack:
    """The pods that a node needs in order to serve."""

    components: tuple[str, ...]
    by_operator: bool

    def pods(self, pods: Iterable[Pod], component: str) -> list[Pod]:
        return [p for p in pods if p.component == component and p.operand == self.by_operator and not p.deleted]

    def lowest_unready(self, pods: Collection[Pod]) -> str | None:
        return next((c for c in self.components if not any(pod.ready for pod in self.pods(pods, c))), None)


STANDALONE_STACK = Stack(("plugin",), by_operator=False)


def operator_stack(policy: Object | None, held_back: Collection[str] = ()) -> Stack:
    switches = {"driver": label.DEPLOY_DRIVER, "toolkit": label.DEPLOY_TOOLKIT}
    off = {c for c, name in switches.items() if name in held_back or not lookup(policy, f"spec.{c}.enabled", True)}
    return Stack(tuple(component for component in _LAYERS if component not in off), by_operator=True)


def wait_for_stack(
    api: Api, node: str, stack: Stack, patience: Patience, meanwhile: Callable[[str], None] = lambda waiting_for: None
) -> list[Pod]:
    """Ends early when the lowest layer that isn't ready can't heal."""
    pulls = PullWatch()
    restarts_before: dict[str, int] = {}
    lowest: str | None = None
    suspects: list[Pod] = []
    for pods in pod_states(api, node, patience.timeout):
        lowest = stack.lowest_unready(pods)
        if lowest is None:
            return pods
        suspects = stack.pods(pods, lowest)
        for pod in suspects:
            if image := pulls.hopeless(pod):
                raise ClusterError(f"{node} can't pull the image {image}.\n{explain(api, pod)}")
            # Restarts from while a lower layer was missing are not this pod's fault.
            if pod.restarts - restarts_before.setdefault(pod.uid, pod.restarts) >= patience.max_restarts:
                raise ClusterError(f"The {lowest} pod on {node} keeps crashing.\n{explain(api, pod)}")
        meanwhile(lowest)
    detail = explain(api, suspects[0]) if suspects else "It has no such pod: see the node's labels and taints."
    raise DeadlineError(f"The {lowest} pod on {node} isn't ready after {patience.timeout} s.\n{detail}")


def wait_for_fresh_status(api: Api, name: str, old_boot: str, stack: Stack, patience: Patience) -> None:
    """A rebooted node's pods look ready until its kubelet has reported on them, which is after it reports the Node."""

    def complaint(node: Node) -> str:
        if node.boot_id == old_boot:
            return "its kubelet hasn't reported since the reboot. See whether the container runtime has started."
        return "" if node.ready else "it isn't Ready since the reboot"

    wait_for_node(api, name, patience.resource_timeout, complaint)
    for pods in pod_states(api, name, patience.resource_timeout):
        if stack.lowest_unready(pods) or gpu_resources(read_node(api, name).allocatable):
            return


def restart_stuck_pods(api: Api, node: str, stack: Stack) -> None:
    """After a fault is lifted, the kubelet's back-off would hold them for minutes more."""
    pods = read_pods_on(api, node)
    for pod in (pod for component in stack.components for pod in stack.pods(pods, component)):
        if any(container.waiting.endswith(("BackOff", "ErrImagePull")) for container in pod.containers) or (
            not pod.ready and pod.restarts
        ):
            api.delete(paths.of("pods", pod.namespace, pod.name))


def resource_complaint(node: Node, expected: Mapping[str, int] | None) -> str:
    """With nothing expected, any GPU will do."""
    if not node.ready:
        return "it isn't Ready"
    if node.allocatable == expected or (expected is None and gpu_resources(node.allocatable)):
        return ""
    return f"it offers {describe_resources(node.allocatable)}, and should offer " + (
        describe_resources(expected) if expected else "a GPU"
    )


def free_gpus(api: Api, node: Node) -> dict[str, int]:
    workloads = (pod for pod in read_pods_on(api, node.name) if label.PROBE not in pod.labels)
    return gpu_resources(free_resources(node.allocatable, workloads))


def prove_gpus(
    api: Api, name: str, expected: Mapping[str, int] | None, pods: Iterable[Pod], patience: Patience, probe: Probe
) -> Node:
    """For a node that has a GPU free."""
    plugin = next(pod for pod in pods if pod.component == "plugin" and not pod.deleted)
    try:
        node = wait_for_node(api, name, patience.resource_timeout, lambda node: resource_complaint(node, expected))
    except DeadlineError as error:
        raise DeadlineError(f"{error}\n{explain(api, plugin)}") from None
    give_up = time.monotonic() + _ADMISSION_SECONDS
    while True:
        try:
            run_workload(api, name, min(free_gpus(api, node) or gpu_resources(node.allocatable)), probe, plugin)
            return node
        except GpuBusy:
            # The plugin restarts once or twice while the toolkit and the MIG manager settle.
            if time.monotonic() > give_up:
                raise
            time.sleep(2)


def run_workload(api: Api, node: str, resource: str, probe: Probe, plugin: Pod | None) -> None:
    """As the node's workloads run: with the plugin's RuntimeClass, unless CDI or a default runtime spares them that."""
    runtime_class = plugin.runtime_class if plugin else ""
    if plugin and plugin.operand:
        try:
            run_gpu_pod(api, node, resource, probe)
        except GpuPodFailed:
            if probe.cdi or not runtime_class:
                raise
        else:
            return
    run_gpu_pod(api, node, resource, probe, runtime_class)
