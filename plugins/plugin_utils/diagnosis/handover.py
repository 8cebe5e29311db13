# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The operator layer on one node: whether the operator has been let in."""

from __future__ import annotations

from collections.abc import Iterator

from ..checks.catalogue import declare
from ..checks.refusals.assumptions import NO_NFD, TAINT
from ..model.finding import ERROR, INFO, OPERATOR, WARNING, Finding
from ..model.lookup import dig
from ..model.node import Node
from ..model.selectors import drivers_selecting
from ..state import labels as label
from ..state.labels import Phase
from .operator import is_upgrading
from .plugin import taint_lines
from .view import MIGRATE, Machine, duration

ABANDONED_SECONDS = 2 * 3600

NOT_READY = declare(
    "node-not-ready",
    "The Node is not Ready, so what the cluster says of its GPUs may be old.",
    "Check the machine, its kubelet and its container runtime; kubectl describe node NODE_NAME has the conditions.",
)
UNFINISHED = declare(
    "node-out-of-service",
    "A playbook has the node out of service. With no run at work, or after two hours, this is an error.",
    f"If no run is at work, repeat the one that stopped, such as {MIGRATE}, or run the rollback playbook.",
    WARNING,
    OPERATOR,
)
WAITING = declare(
    "migration-waiting",
    "The node is held back from the operator, and waits for its turn in a migration.",
    f"Run {MIGRATE}.",
    INFO,
    OPERATOR,
)
FENCE = declare(
    "fence-forgotten",
    f"The label {label.FENCE}=false keeps all of the operator's pods off the node, and no migration will lift it.",
    f"On a node with a host driver, run {MIGRATE}. On a clean one: kubectl label node NODE_NAME {label.FENCE}-",
    layer=OPERATOR,
)
NO_DRIVER_POD = declare(
    "driver-pod-missing",
    "The operator should supply the driver, and runs no driver pod on the node.",
    "Remove the obstacle in the evidence. If no host driver is left: "
    f"kubectl label node NODE_NAME {label.DEPLOY_DRIVER}=true --overwrite",
    layer=OPERATOR,
)
PAUSED = declare(
    "operands-paused",
    "Deploy labels are stuck at paused-for-driver-upgrade, so only the driver pod runs.",
    "Delete the node's driver pod, or set those labels to true.",
    layer=OPERATOR,
)


def check(machine: Machine) -> Iterator[Finding]:
    node, cluster = machine.node, machine.view.cluster
    if node is None or cluster is None:
        return
    if not node.ready:
        yield NOT_READY(node.name, "", [f"The Node is {'' if node.cordoned else 'not '}cordoned"])
    turn = cluster.turns.get(node.name)
    if turn or node.phase in label.OUT_OF_SERVICE:
        seconds = machine.view.now - turn.since if turn else 0
        evidence = [f"Phase: {node.phase or 'none'}", f"In {turn.operation} for {duration(seconds)}" if turn else ""]
        abandoned = seconds > ABANDONED_SECONDS or not machine.view.run_at_work
        yield UNFINISHED(node.name, "", evidence, severity=ERROR if abandoned else "")
    elif node.phase == Phase.PENDING:
        yield WAITING(node.name, "", [f"{label.PHASE}={node.phase}"])
    elif cluster.policy and node.fenced:
        served = machine.offers_gpus and any(not pod.operand for pod in machine.running("plugin"))
        evidence = [f"{label.FENCE}=false", "A standalone plugin serves the node" if served else ""]
        yield FENCE(node.name, "", evidence, severity=INFO if served else "")
    if cluster.policy and not node.fenced and node.phase != Phase.PENDING and machine.view.sees("pods"):
        yield from _check_operands(machine, node)


def _check_operands(machine: Machine, node: Node) -> Iterator[Finding]:
    drivers = [pod for pod in machine.pods if pod.component == "driver"]
    if machine.is_for_vms or (machine.was_read and not machine.facts.gpus):
        return
    if not machine.offers_gpus and not any(node.labels.get(name) == "true" for name in label.PCI_LABELS):
        taints = [line for nfd in machine.view.daemonsets("nfd-worker") for line in taint_lines(nfd, node)]
        yield TAINT(node.name, "", taints) if taints else NO_NFD(node.name, "", [f"The node has no label {label.PCI}"])
    elif dig(machine.view.policy_spec, "driver.enabled", True) and not drivers and not _has_own_driver(machine):
        yield NO_DRIVER_POD(node.name, "", list(_obstacles(machine, node)) or ["Nothing on the Node explains it"])
    paused = [
        f"{key}={value}" for key, value in node.labels.items() if key.startswith(label.DEPLOY) and "paused" in value
    ]
    if paused and all(pod.serving for pod in drivers) and not is_upgrading(node):
        yield PAUSED(node.name, "", paused)


def _has_own_driver(machine: Machine) -> bool:
    if machine.was_read:
        return machine.has_host_driver
    return machine.offers_gpus or any(pod.phase == "Running" for pod in machine.running("plugin"))


def _obstacles(machine: Machine, node: Node) -> Iterator[str]:
    view, deploy = machine.view, node.labels.get(label.DEPLOY_DRIVER)
    if deploy == "pre-installed":
        yield f"{label.DEPLOY_DRIVER}=pre-installed: the operator once found a host driver, and never looks again"
    elif deploy != "true":
        yield f"{label.DEPLOY_DRIVER} is {deploy or 'not set'}"
    for daemonset in view.daemonsets("driver"):
        yield from taint_lines(daemonset, node)
    for name in (label.OS_ID, label.OS_VERSION):
        if name not in node.labels:
            yield f"The node has no label {name}"
    by_object = dig(view.policy_spec, "driver.useNvidiaDriverCRD")
    if view.cluster and by_object and not drivers_selecting(node.labels, view.cluster.drivers):
        yield "No NVIDIADriver selects the node"
