# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The plugin layer: whether the kubelet offers the node's GPUs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..checks import hardware
from ..checks.catalogue import declare
from ..model.finding import PLUGIN, Finding
from ..model.hosts import Host
from ..model.lookup import gpu_text, gpus_short, own_gpus, taint_text
from ..model.node import Node, describe_resources, gpu_resources
from ..model.selectors import blocking_taints, may_land, required_terms
from ..model.workloads import DaemonSet, Pod
from .pods import describe
from .view import DEVICE_PLUGIN, REPAIR, Machine

MISSING = declare(
    "plugin-missing",
    "No device plugin runs on the node.",
    f"Install one with {DEVICE_PLUGIN}. If it is installed, kubectl describe daemonset says why it makes no pod.",
    layer=PLUGIN,
)
TAINTED = declare(
    "plugin-kept-off-by-taint",
    "The device plugin doesn't tolerate a taint of the node.",
    "Add a toleration for it: to tolerations in the plugin's values, or to daemonsets.tolerations in the operator's.",
    layer=PLUGIN,
)
UNLABELLED = declare(
    "plugin-kept-off-by-label",
    "The node lacks the labels that the device plugin's selector or affinity asks for.",
    "Give it a label that the evidence names. For NVIDIA's chart: kubectl label node NODE_NAME "
    "nvidia.com/gpu.present=true",
    layer=PLUGIN,
)
TWO = declare(
    "two-plugins",
    "Several device plugins run on the node. They share one socket, and the one that stops takes it from the others.",
    "Keep all but one off the node, and then delete the pod of the one that stays, so that it registers again.",
    layer=PLUGIN,
)
NO_DEVICES = declare(
    "plugin-no-devices",
    "The device plugin is Running and Ready, and offers no GPU.",
    "Check the driver and the runtime by diagnosing with this host in the inventory; then delete the plugin's pod.",
    layer=PLUGIN,
)
UNREGISTERED = declare(
    "plugin-not-registered",
    "The device plugin had GPUs and still runs, and the kubelet offers none of them.",
    f"Delete the plugin's pod, or run {REPAIR}.",
    layer=PLUGIN,
)
UNHEALTHY = declare(
    "gpus-unhealthy",
    "The node's capacity is above what is allocatable: the kubelet counts GPUs as unhealthy.",
    "Move the pods that hold its GPUs, reset the GPU or reboot, and delete the plugin's pod. If it recurs, "
    "replace the GPU.",
    layer=PLUGIN,
)
FEWER = declare(
    "gpus-not-offered",
    "The node offers fewer GPUs than it has on the PCI bus.",
    "Compare nvidia-smi -L with the evidence. If it lists them all, check the plugin's config and MIG strategy, and "
    "delete its pod; if not, reboot the node. If a GPU is left out on purpose, say so in gpu_expected_resources.",
    layer=PLUGIN,
)

_BLIND = re.compile(r"No devices found|Incompatible (strategy|platform) detected")
_FAULT = re.compile(r"XidCriticalError: Xid|(?i:mark(ed|ing)) .*unhealthy")


def check(machine: Machine) -> Iterator[Finding]:
    node, host = machine.node, machine.host
    if node is None or machine.is_for_vms or (host and host.facts and not own_gpus(host) and not node.capacity):
        return
    plugins = machine.running("plugin")
    if machine.uses_dra and not plugins:
        return
    if len(plugins) > 1:
        yield TWO(node.name, "", (f"{pod.title}, of the DaemonSet {pod.owner_name}" for pod in plugins))
    serving = next((pod for pod in plugins if pod.ready), None)
    if not plugins and not machine.offers_gpus and machine.view.sees("pods"):
        yield _why_absent(machine, node)
    if serving and not machine.offers_gpus and not _faults(machine):
        yield _why_empty(machine, node, serving)
    elif gpu_resources(node.capacity) != gpu_resources(node.allocatable):
        counts = f"Capacity {describe_resources(node.capacity)}; allocatable {describe_resources(node.allocatable)}"
        yield UNHEALTHY(node.name, "", [counts, *_faults(machine), *_holders(machine)])
    elif host and not machine.uses_dra and (serving or machine.offers_gpus) and offers_too_few(host, node):
        gpus = own_gpus(host)
        summary = f"The node offers {describe_resources(node.allocatable)}, and has {len(gpus)} GPUs on the PCI bus."
        evidence = [f"{gpu_text(gpu)}: driver {gpu.driver or 'none'}" for gpu in gpus]
        yield FEWER(node.name, summary, [*machine.kernel_log("init-failed", "xid"), *evidence])


def offers_too_few(host: Host, node: Node) -> bool:
    intended = host.expected_resources and gpu_resources(host.expected_resources) == gpu_resources(node.allocatable)
    return not intended and gpus_short(host, node, node.allocatable) > 0


def _faults(machine: Machine) -> list[str]:
    """What may have made GPUs unhealthy. With no capacity at all, the plugin isn't reporting any."""
    if not (machine.node and gpu_resources(machine.node.capacity)):
        return []
    logged = [
        line for pod in machine.running("plugin") for line in machine.pod_evidence(pod).log if _FAULT.search(line)
    ]
    faults = hardware.faults_of(machine.host) if machine.host else ()
    xids = [line for fault in faults if fault.kind in (hardware.XID, hardware.LOST) for line in fault.evidence]
    return [*xids, *(f"Plugin's log: {line}" for line in logged[:3])]


def _holders(machine: Machine) -> list[str]:
    holding = [pod for pod in machine.pods if gpu_resources(pod.gpus) and pod.phase == "Running"]
    return [f"{pod.title} holds {describe_resources(pod.gpus)}" for pod in holding]


def _why_empty(machine: Machine, node: Node, plugin: Pod) -> Finding:
    log = machine.pod_evidence(plugin).log
    had_gpus = gpu_resources(node.capacity) or _holders(machine) or any("Registered device plugin" in x for x in log)
    blind = any(map(_BLIND.search, log))
    kind = UNREGISTERED if had_gpus and not blind else NO_DEVICES
    summary = "The device plugin runs and offers no GPU: its log says that it finds no device or no driver." * blind
    evidence = [f"Capacity {describe_resources(node.capacity)}; nothing is allocatable", *describe(machine, plugin)]
    return kind(node.name, summary, [*evidence, *_holders(machine)])


def _why_absent(machine: Machine, node: Node) -> Finding:
    daemonsets = machine.view.daemonsets("plugin")
    landing = [daemonset for daemonset in daemonsets if may_land(daemonset.pod_spec, node.name, node.labels)]
    taints = [line for daemonset in landing for line in taint_lines(daemonset, node)]
    if taints:
        return TAINTED(node.name, "", taints)
    if daemonsets and not landing:
        return UNLABELLED(node.name, "", map(_demands, daemonsets))
    none = "The cluster has no device plugin" if machine.view.sees("daemonsets") else "The node has no plugin pod"
    return MISSING(node.name, "", [f"{daemonset.title} has no pod here" for daemonset in landing] or [none])


def taint_lines(daemonset: DaemonSet, node: Node) -> list[str]:
    taints = blocking_taints(node.taints, daemonset.pod_spec.get("tolerations"))
    return [f"{daemonset.title} doesn't tolerate {taint_text(taint)}" for taint in taints]


def _demands(daemonset: DaemonSet) -> str:
    selector = [f"{key}={value}" for key, value in (daemonset.pod_spec.get("nodeSelector") or {}).items()]
    terms = [
        ", ".join(
            f"{rule['key']} {rule['operator']} {'|'.join(rule.get('values') or ())}".strip()
            for rule in (*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ()))
        )
        for term in required_terms(daemonset.pod_spec)
    ]
    return f"{daemonset.title} needs {' and '.join(filter(None, [*selector, ' or '.join(terms)]))}"
