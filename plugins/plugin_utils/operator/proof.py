# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Proving that a node serves its GPUs: the pods of each layer, the resources, and a pod that uses one."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from ..cluster.evidence import explain
from ..cluster.node_update import read_node, read_pods_on
from ..cluster.stalls import SandboxWatch, refused_image
from ..cluster.waiting import pod_states, wait_for_node
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ClusterError, DeadlineError
from ..kube.values import lookup
from ..model.node import Node, describe_resources, gpu_resources
from ..model.workloads import Pod, free_resources
from ..state import labels as label
from .cuda import prove_cuda
from .probes import GpuBusy, PodFailed, Probe, run_gpu_pod

_LAYERS = ("driver", "toolkit", "plugin", "validator")
_ADMISSION_SECONDS = 30
_BEFORE_THE_PLUGIN = ("driver-validation", "toolkit-validation")  # the validator's containers for which it waits
MIG_GRACE = 60  # seconds for a new MIG manager to replace the state that its predecessor left


@dataclass(frozen=True)
class Timeouts:
    timeout: int = 3600  # for the pods: NVIDIA gives one try at the driver's build 1,260 s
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
    api: Api, node: str, stack: Stack, timeouts: Timeouts, meanwhile: Callable[[str], None] = lambda waiting_for: None
) -> list[Pod]:
    """Ends early when the lowest layer that isn't ready can't heal."""
    sandbox, mig = SandboxWatch(api, timeouts.resource_timeout), _MigWatch(api)
    restarts_before: dict[tuple[str, str], int] = {}

    def crashing(pod: Pod, names: Collection[str] = ()) -> str | None:
        """Restarts from while a lower layer was missing are not this pod's fault."""
        for container in (container for container in pod.containers if not names or container.name in names):
            before = restarts_before.setdefault((pod.uid, container.name), container.restarts)
            if container.restarts - before >= timeouts.max_restarts and not pod.ready:
                return container.name
        return None

    def evidence(*components: str) -> str:
        return "\n".join(explain(api, pod) for component in components for pod in stack.pods(pods, component))

    lowest = ""
    pods: list[Pod] = []
    for pods in pod_states(api, node, timeouts.timeout):
        lowest = stack.lowest_unready(pods) or ""
        if not lowest:
            return pods
        for pod in stack.pods(pods, lowest):
            if image := refused_image(pod):
                raise ClusterError(f"{node} can't pull the image {image}.\n{explain(api, pod)}")
            if crashing(pod):
                raise ClusterError(f"The {lowest} pod on {node} keeps crashing.\n{explain(api, pod)}")
            if sandbox.stalled(pod):
                shown = (lowest, "toolkit") if pod.runtime_class else (lowest,)
                raise ClusterError(f"{node} can't set up its {lowest} pod.\n{evidence(*dict.fromkeys(shown))}")
        # The toolkit's pod is ready whether it works or not. Only the validator tells, and the plugin waits for that.
        for pod in stack.pods(pods, "validator") if lowest == "plugin" else ():
            if name := crashing(pod, _BEFORE_THE_PLUGIN):
                layer = name.partition("-")[0]
                raise ClusterError(
                    f"The {layer} on {node} doesn't work: the validator keeps crashing in {name}.\n"
                    f"{evidence('validator', layer)}"
                )
        if lowest in ("plugin", "validator") and any(pod.component == "mig-manager" for pod in pods):
            mig.check(read_node(api, node))
        meanwhile(lowest)
    detail = evidence(lowest) or "It has no such pod: see the node's labels and taints."
    below = evidence("validator") if lowest == "plugin" else ""
    raise DeadlineError(
        f"The {lowest} pod on {node} isn't ready after {timeouts.timeout} s.\n{detail}\n{below}".strip()
    )


class _MigWatch:
    """Raises once the MIG manager has given up on the node's layout. It doesn't try again by itself."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._since: dict[str, float] = {}

    def check(self, node: Node) -> None:
        if node.labels.get(label.MIG_STATE) != "failed":
            self._since.clear()
            return
        for pod in _mig_managers(read_pods_on(self._api, node.name)):
            if time.monotonic() - self._since.setdefault(pod.uid, time.monotonic()) >= MIG_GRACE:
                raise ClusterError(
                    f"The MIG manager can't give {node.name} the layout {node.labels.get(label.MIG_CONFIG)}: "
                    f"{label.MIG_STATE} is failed.\n{explain(self._api, pod)}"
                )


def _mig_managers(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.component == "mig-manager" and pod.serving]


def wait_for_resources(api: Api, name: str, timeouts: Timeouts, complaint: Callable[[Node], str]) -> Node:
    """Until `complaint` has nothing to say. The time that the MIG manager takes doesn't count against the plugin."""
    mig = _MigWatch(api)

    def unless_mig_failed(node: Node) -> str:
        if said := complaint(node):
            mig.check(node)
        return said

    def while_mig_works(node: Node) -> str:
        working = node.labels.get(label.MIG_STATE) in ("pending", "rebooting") and complaint(node)
        return "the MIG manager is still at work" if working and _mig_managers(read_pods_on(api, name)) else ""

    wait_for_node(api, name, timeouts.timeout, while_mig_works)
    return wait_for_node(api, name, timeouts.resource_timeout, unless_mig_failed)


def wait_for_fresh_status(api: Api, name: str, old_boot: str, stack: Stack, timeouts: Timeouts) -> None:
    """A rebooted node's pods look ready until its kubelet has reported on them, which is after it reports the Node."""

    def complaint(node: Node) -> str:
        if node.boot_id == old_boot:
            return "its kubelet hasn't reported since the reboot. See whether the container runtime has started."
        return "" if node.ready else "it isn't Ready since the reboot"

    wait_for_node(api, name, timeouts.resource_timeout, complaint)
    for pods in pod_states(api, name, timeouts.resource_timeout):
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
    if (managers := _mig_managers(pods)) and read_node(api, node).labels.get(label.MIG_STATE) == "failed":
        api.delete(paths.of("pods", managers[0].namespace, managers[0].name))


def resource_complaint(node: Node, expected: Mapping[str, int] | None) -> str:
    """With nothing expected, it must offer its whole capacity, and no fewer GPUs than GFD counts."""
    if not node.ready:
        return "it isn't Ready"
    counted = node.labels.get(label.GPU_COUNT, "")
    least = max(int(counted), 1) if counted.isdecimal() else 1
    whole = sum(gpu_resources(node.baseline or {}).values()) >= least
    if node.allocatable == expected or (expected is None and whole):
        return ""
    return f"it offers {describe_resources(node.allocatable)}, and should offer " + (
        describe_resources(expected) if expected else f"all of its GPUs, at least {least}"
    )


def free_gpus(api: Api, node: Node) -> dict[str, int]:
    workloads = (pod for pod in read_pods_on(api, node.name) if label.PROBE not in pod.labels)
    return gpu_resources(free_resources(node.allocatable, workloads))


def prove_gpus(
    api: Api, name: str, expected: Mapping[str, int] | None, pods: Iterable[Pod], timeouts: Timeouts, probe: Probe
) -> Node:
    """For a node that has a GPU free."""
    plugin = next(pod for pod in pods if pod.component == "plugin" and not pod.deleted)
    try:
        node = wait_for_resources(api, name, timeouts, lambda node: resource_complaint(node, expected))
    except DeadlineError as error:
        raise DeadlineError(f"{error}\n{explain(api, plugin)}") from None
    give_up = time.monotonic() + _ADMISSION_SECONDS
    while True:
        try:
            run_workload(api, name, min(free_gpus(api, node) or gpu_resources(node.allocatable)), probe, plugin)
            return node
        except GpuBusy as error:
            # The plugin restarts once or twice while the toolkit and the MIG manager settle.
            if time.monotonic() > give_up:
                raise GpuBusy(f"{error}\n{explain(api, plugin)}") from None
            time.sleep(2)


def run_workload(api: Api, node: str, resource: str, probe: Probe, plugin: Pod | None) -> str:
    """Runs nvidia-smi on one GPU, and then CUDA. Returns a remark if CUDA couldn't be tried."""
    reason = prove_cuda(api, node, resource, probe, _run_nvidia_smi(api, node, resource, probe, plugin))
    if not reason:
        return ""
    remark = f"only nvidia-smi ran, and no CUDA: {reason}"
    probe.say(f"{node}: {remark}")
    return remark


def _run_nvidia_smi(api: Api, node: str, resource: str, probe: Probe, plugin: Pod | None) -> str:
    """Returns the RuntimeClass that worked: the plugin's, unless CDI or a default runtime spares workloads that."""
    runtime_class = plugin.runtime_class if plugin else ""
    if plugin and plugin.operand:
        try:
            run_gpu_pod(api, node, resource, probe)
        except PodFailed:
            if probe.cdi or not runtime_class:
                raise
        else:
            return ""
    run_gpu_pod(api, node, resource, probe, runtime_class)
    return runtime_class
