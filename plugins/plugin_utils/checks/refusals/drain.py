# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a node can be drained and rebooted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ....module_utils._host.processes import KEEP_OFF, is_workload
from ....module_utils._host.runtime.model import Problem
from ...cluster import eviction
from ...cluster.plan import CLEAN_AGAIN, MIGRATE, Choices, NodePlan
from ...cluster.survey import Cluster
from ...model.finding import WARNING, Finding
from ...model.hosts import Host
from ...model.lookup import name_of, some
from ...model.node import Node, describe_resources, gpu_resources
from ...model.workloads import Budget, Pod, free_resources
from ...operator.holders import NOT_DRAINABLE
from ...operator.injection import visible_devices
from ...state import labels as label
from ..catalogue import declare
from ..problems import from_problem

BUDGET = declare(
    "disruption-budget",
    "A PodDisruptionBudget allows no eviction of a pod on the node.",
    "Add replicas or relax the budget until it allows a disruption, or move the pods yourself.",
    waivable=True,
    harmless="A node that we have out may have used the budget up. The drain still obeys it.",
)
TWO_BUDGETS = declare(
    "disruption-budgets-overlap",
    "The API server refuses to evict a pod that more than one PodDisruptionBudget selects.",
    "Change the budgets' selectors so that each pod has one.",
)
BARE_PODS = declare(
    "bare-pods",
    "Pods would be evicted and never come back: they have no controller, run once, or their Job has no retries left.",
    "Let them finish, as gpu_wait_for_jobs does, or move them. Or set gpu_delete_bare_pods=true.",
)
LOCAL_DATA = declare(
    "emptydir-data",
    "Pods would lose the data in their emptyDir volumes.",
    "Save the data, or set gpu_delete_emptydir_data=true.",
)
PINNED = declare(
    NOT_DRAINABLE,
    "A DaemonSet's pod or a static pod holds a GPU, and no drain moves it.",
    KEEP_OFF,
    waivable=True,
)
NOT_READY = declare(
    "drain-node-not-ready",
    "The Node is not Ready, so its evicted pods would never end.",
    "Bring the kubelet back, or name the node in gpu_skip_nodes.",
)
CONTROL_PLANE = declare(
    "only-control-plane",
    "The node is the only working control plane, so the API server is away while it reboots.",
    "Set gpu_allow_control_plane=true to accept that.",
)
CONTROLLER = declare(
    "controller-on-node",
    "Ansible itself runs on this node, and the drain or the reboot would end the run.",
    "Run from another machine. Or set gpu_allow_controller_node=true, and run again after the reboot.",
)
NO_ROOM = declare(
    "pods-fit-nowhere",
    "No other node has the free GPUs for some evicted pods; they stay Pending until the node is back.",
    "Free some GPUs first, or accept the wait.",
    WARNING,
    harmless="Their controllers start them again, and gpu_max_unavailable is your word on how many GPUs may be away.",
)

_CONTROL_PLANE_LABELS = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
_STOPPED_BY_WORKLOADS = (MIGRATE, CLEAN_AGAIN, "rebuild", "change-version")  # as the host's own guard has it
_GPU_CLIENTS = ("plugin", "gfd", "mps", "mig-manager", "dcgm", "dcgm-exporter")
_AS_CLIENT = (
    "From operator v26.7.0 on, the node selector nvidia.com/gpu.deploy.client=true does that for a DaemonSet at each "
    "restart of the driver."
)


def is_out(node: Node, cluster: Cluster) -> bool:
    return node.name in cluster.turns or node.phase in label.OUT_OF_SERVICE


def check(steps: Sequence[NodePlan], choices: Choices, cluster: Cluster, controller_boot_id: str) -> Iterator[Finding]:
    budgets = defaultdict(list)
    for budget in cluster.budgets:
        budgets[budget.namespace].append(budget)
    out = [name for name, node in cluster.nodes.items() if is_out(node, cluster) and name not in choices.skip_nodes]
    planes = {name for name, node in cluster.nodes.items() if _CONTROL_PLANE_LABELS & node.labels.keys()}
    working_planes = {name for name in planes if cluster.nodes[name].ready}
    room = _room(cluster)
    moved = {
        name: eviction.not_awaited(cluster.pods_on(name), choices.drain.wait_for_jobs or step.awaits)
        for step in steps
        for name in [name_of(step.host)]
    }
    # A Job that outlives one node's drain may not outlive them all.
    lost = {pod.uid for pod in eviction.bare_pods((pod for pods in moved.values() for pod in pods), cluster.jobs)}
    for step in steps:
        name = name_of(step.host)
        pods = cluster.pods_on(name)
        yield from _check_consent(name, moved[name], lost, choices)
        if name not in out:
            yield from _check_pods(cluster.nodes[name], pods)
        if step.action in _STOPPED_BY_WORKLOADS and name not in out:
            yield from _check_workloads(step.host, pods)
        yield from _check_budgets(name, pods, budgets, [other for other in out if other != name])
        yield from _check_room(name, pods, room)
        if name in planes and working_planes <= {name} and not choices.allow_control_plane:
            yield CONTROL_PLANE(name, "", [f"Control plane nodes: {some(sorted(planes))}"])
        on_node = controller_boot_id and controller_boot_id == step.host.facts.boot_id
        if on_node and not choices.allow_controller_node:
            yield CONTROLLER(name, "", [f"Both have the boot ID {controller_boot_id}"])


def _check_consent(node: str, pods: Sequence[Pod], lost: Collection[str], choices: Choices) -> Iterator[Finding]:
    bare, with_data = [pod for pod in pods if pod.uid in lost], eviction.pods_with_local_data(pods)
    if bare and not choices.drain.delete_bare_pods:
        yield BARE_PODS(
            node, "", (pod.title + f", of the {pod.owner_kind} {pod.owner_name}" * bool(pod.owner_kind) for pod in bare)
        )
    if with_data and not choices.drain.delete_emptydir_data:
        yield LOCAL_DATA(node, "", (f"{pod.title}: {', '.join(pod.empty_dirs)}" for pod in with_data))


def _check_pods(node: Node, pods: Sequence[Pod]) -> Iterator[Finding]:
    pinned = [
        f"{pod.title}: {describe_resources(pod.gpus)}" for pod in eviction.staying_pods(pods) if gpu_resources(pod.gpus)
    ]
    if pinned:
        yield PINNED(node.name, "", pinned)
    if not node.ready and eviction.pods_to_evict(pods):
        yield NOT_READY(node.name, "", (pod.title for pod in eviction.pods_to_evict(pods)))


def check_unload(host: Host, cluster: Cluster) -> Iterator[Finding]:
    """The pods that would keep the operator from unloading the driver, though they request no GPU.

    NVIDIA's driver manager stops the operands and evicts pods that request GPUs; any other open device fails it.
    A driver upgrade needs no facts from the host, so a pod's spec counts as well.
    """
    node = cluster.nodes[name_of(host)]
    if is_out(node, cluster):
        return
    pods = cluster.pods_on(node.name)
    staying = [pod for pod in eviction.staying_pods(pods) if not gpu_resources(pod.gpus)]
    signs = {pod.title: sign for pod in staying if (sign := _sign_of_gpu_use(pod, cluster))}
    signs |= {title: _holds(names) for title, names in _holders(host, staying, pods).items()}
    if signs:
        summary = "The driver can't be unloaded while a pod that no drain moves holds a GPU open."
        evidence = (f"{title}: {sign}" for title, sign in signs.items())
        yield PINNED(node.name, summary, evidence, fix=f"{KEEP_OFF} {_AS_CLIENT}")


def _holders(host: Host, wanted: Sequence[Pod], known: Sequence[Pod]) -> dict[str, list[str]]:
    """For each wanted pod that the host saw holding a device, the names of its processes."""
    holders = {}
    for seen in host.facts.gpu_pods:
        # A static pod's uid is a hash without dashes. Its mirror has another, or may not exist.
        title, static = f"{seen.namespace}/{seen.name}", seen.uid.isalnum()
        pod = next((pod for pod in known if pod.title == title or (pod.uid and pod.uid == seen.uid)), None)
        if (pod in wanted) if pod else static:
            name = pod.title if pod else title if seen.name else f"the static pod {seen.uid}"
            holders[name] = sorted({process.name for process in seen.processes})
    return holders


def _holds(names: Sequence[str]) -> str:
    return f"{', '.join(names)} holds a GPU open"


def _sign_of_gpu_use(pod: Pod, cluster: Cluster) -> str:
    if pod.component in _GPU_CLIENTS:
        return "it is one of NVIDIA's GPU clients, and not the operator's"
    if devices := visible_devices(pod):
        return "" if devices in ("none", "void") else f"NVIDIA_VISIBLE_DEVICES={devices}"
    handler = cluster.runtime_handlers.get(pod.runtime_class, pod.runtime_class)
    return f"RuntimeClass {pod.runtime_class}" if handler.startswith("nvidia") else ""


def _check_workloads(host: Host, pods: Sequence[Pod]) -> Iterator[Finding]:
    """What the host would refuse after the drain. We remove the standalone plugin ourselves."""
    staying = [pod for pod in eviction.staying_pods(pods) if pod.component not in ("plugin", "gfd", "mps")]
    holders = {title: list(filter(is_workload, names)) for title, names in _holders(host, staying, pods).items()}
    evidence = [f"{title}: {_holds(names)}" for title, names in holders.items() if names]
    if evidence:
        summary = "A pod that no drain moves holds a GPU open, so the host would refuse the change."
        problem = Problem("gpu-in-use", summary, evidence, KEEP_OFF)
        yield from_problem(name_of(host), problem)


def _check_budgets(
    node: str, pods: Sequence[Pod], budgets: Mapping[str, list[Budget]], others_out: Sequence[str]
) -> Iterator[Finding]:
    guards = defaultdict(list)
    for namespace in sorted({pod.namespace for pod in pods}):
        for budget in budgets.get(namespace, ()):
            guarded = [pod.title for pod in eviction.guarded_pods(budget, pods)]
            for title in guarded:
                guards[title].append(budget.name)
            if guarded and budget.allowed < 1:
                # Our own drain of another node may have used it up. A refusal would keep that node from coming back.
                recovery = f"It may recover once {some(others_out)} is back in service" if others_out else ""
                summary = f"The PodDisruptionBudget {namespace}/{budget.name} allows no eviction."
                yield BUDGET(node, summary, [*guarded, recovery], severity=WARNING if recovery else "")
    doubled = [f"{title}: {', '.join(names)}" for title, names in guards.items() if len(names) > 1]
    if doubled:
        yield TWO_BUDGETS(node, "", doubled)


def _room(cluster: Cluster) -> dict[str, Counter[str]]:
    open_nodes = [node for node in cluster.gpu_nodes.values() if node.ready and not node.cordoned]
    free = {
        node.name: gpu_resources(free_resources(node.allocatable, cluster.pods_on(node.name))) for node in open_nodes
    }
    return {name: Counter(resources) for name, resources in free.items() if resources}


def _check_room(node: str, pods: Sequence[Pod], room: Mapping[str, Counter[str]]) -> Iterator[Finding]:
    """First fit, largest first, by GPUs alone: selectors, CPU and memory can only make it worse."""
    moving = [pod for pod in eviction.pods_to_evict(pods) if pod.owner_kind and gpu_resources(pod.gpus)]
    left: dict[str, Counter[str]] = {node: Counter()}
    homeless = []
    for pod in sorted(moving, key=lambda pod: -sum(pod.gpus.values())):
        need = Counter(gpu_resources(pod.gpus))
        home = next((name for name, free in room.items() if need <= left.get(name, free)), None)
        if home:
            left[home] = left.get(home, room[home]) - need
        else:
            homeless.append(f"{pod.title}: {describe_resources(need)}")
    if homeless:
        yield NO_ROOM(node, "", homeless)
