# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Pods that hang without an error, although there are free GPUs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ..checks import tables
from ..checks.catalogue import declare
from ..checks.driver_target import MIXED_MIG_FIX, known_mixed_mig_fault, mixed_mig_verdict
from ..model.finding import DRIVER, INFO, PLUGIN, WARNING, Finding
from ..model.lookup import mixes_mig
from ..model.node import describe_resources, gpu_resources
from ..model.workloads import Pod, free_resources
from .pods import has_started
from .view import ClusterView, Machine, duration

STUCK = declare(
    "pods-stuck",
    "Pods hang in Pending or Terminating on a node with free GPUs, without an error.",
    "Delete the node's plugin pod: one that doesn't answer blocks the kubelet. If that doesn't help, read the "
    "kubelet's journal and restart it.",
    layer=PLUGIN,
)
MIXED_MIG = declare(
    "mixed-mig-hang",
    "On a node with both MIG slices and whole GPUs, a regression in some drivers hangs the device plugin, and with it "
    "every pod that starts or ends there.",
    f"{MIXED_MIG_FIX} Restarting the plugin helps only briefly.",
    layer=DRIVER,
)
UNSCHEDULABLE = declare(
    "gpu-pods-unschedulable",
    "GPU pods wait for a node although one has enough free GPUs, so something else holds them back.",
    "Read the scheduler's reasons in the evidence: taints, selectors, CPU or memory.",
    INFO,
    PLUGIN,
)


def _hang(machine: Machine, pod: Pod) -> str:
    view = machine.view
    if pod.deleted:
        overdue = view.age(pod.deleted)
        return f"Terminating, {duration(overdue)} overdue" if overdue >= view.stuck_after else ""
    if pod.phase != "Pending" or has_started(pod) or view.waited(pod) < view.stuck_after:
        return ""
    reasons = {container.waiting for container in pod.containers} - {""}
    inspected = pod.uid in view.pod_evidence
    eventless = inspected and all(event.startswith("Scheduled") for event in machine.pod_evidence(pod).events)
    # A pull or a mount can take long too, but those leave events.
    silent = not reasons or (reasons <= {"ContainerCreating", "PodInitializing"} and eventless)
    return f"Pending for {duration(view.waited(pod))}, with no word from the kubelet" if silent else ""


def check(machine: Machine) -> Iterator[Finding]:
    version = machine.driver_version or ""
    affected = version in tables.MIXED_MIG_HANG and mixes_mig(machine.host, machine.node)
    hung = [(pod, state) for pod in machine.pods if not pod.finished and (state := _hang(machine, pod))]
    hung_ids = {pod.uid for pod, _state in hung}
    others = (pod for pod in machine.pods if pod.uid not in hung_ids)
    free = gpu_resources(free_resources(machine.node.allocatable, others)) if machine.node and hung else {}
    evidence = [f"Free: {describe_resources(free)}", *(f"{pod.title}: {state}" for pod, state in hung)]
    if affected and hung:
        cause = "The cause is" if tables.MIXED_MIG_HANG[version] else "The likely cause is"
        summary = f"Pods hang on this node. {cause} driver {version} with MIG slices beside whole GPUs."
        yield MIXED_MIG(machine.name, summary, [mixed_mig_verdict(version), *evidence])
    elif affected:
        yield replace(known_mixed_mig_fault(machine.name, version), severity=WARNING)  # nothing hangs yet
    elif free:
        yield STUCK(machine.name, "", evidence, severity="" if any(pod.gpus for pod, _state in hung) else WARNING)


def check_unscheduled(view: ClusterView) -> Iterator[Finding]:
    cluster = view.cluster
    waiting = [pod for pod in cluster.pods_on("") if pod.gpus and not pod.finished] if cluster else []
    if not (cluster and waiting):
        return
    most: Counter[str] = Counter()
    for node in cluster.gpu_nodes.values():
        if node.ready and not node.cordoned:
            most |= Counter(free_resources(node.allocatable, cluster.pods_on(node.name)))
    held = [pod for pod in waiting if Counter(pod.gpus) <= most and view.waited(pod) >= view.stuck_after]
    if held:
        yield UNSCHEDULABLE(None, "", (f"{pod.title}: {pod.unschedulable or 'no reason given'}" for pod in held))
