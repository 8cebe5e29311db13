# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Holding nodes back from the operator's upgrade controller, and letting them go one by one."""

from __future__ import annotations

from ..kube.api import Api
from ..model.node import Node
from ..state import labels as label
from ..state.holds import HOLD, Hold, decode_hold, encode_hold
from .node_update import update_node
from .survey import Cluster

SKIP = f"{label.UPGRADE}.skip"
KEEP_CORDON = f"{label.UPGRADE}.node-initial-state.unschedulable"

REQUIRED = "upgrade-required"
RESTARTING = "pod-restart-required"
VALIDATING = "validation-required"
DONE = "upgrade-done"
FAILED = "upgrade-failed"
_EMPTYING = ("cordon-required", "wait-for-jobs-required", "pod-deletion-required", "drain-required")


def hold_of(node: Node) -> Hold | None:
    return decode_hold(node.annotations[HOLD], node.name) if HOLD in node.annotations else None


def state_of(node: Node) -> str | None:
    return node.labels.get(label.UPGRADE_STATE)


def held_by_others(node: Node) -> bool:
    return node.labels.get(SKIP) == "true" and HOLD not in node.annotations


def in_controllers_hands(node: Node) -> bool:
    """Past the point at which the skip label works. A node that was fenced since keeps a label that means nothing."""
    return state_of(node) not in (None, REQUIRED, DONE) and not node.fenced


def in_operators_upgrade(node: Node, cluster: Cluster) -> bool:
    """Whether NVIDIA's upgrade controller has the node out of service."""
    return in_controllers_hands(node) and cluster.runs_operator_driver(node.name)


def cordoned_by_others(node: Node) -> bool:
    return node.annotations.get(KEEP_CORDON) == "true" if in_controllers_hands(node) else node.cordoned


def has_controller(node: Node) -> bool:
    return node.annotations.get(f"{label.UPGRADE}-enabled") == "true"


def hold(api: Api, node: Node, before: Hold) -> None:
    if hold_of(node) != before or node.labels.get(SKIP) != "true":
        update_node(api, node.name, {SKIP: "true"}, annotations={HOLD: encode_hold(before)})


def hand_to_controller(api: Api, node: Node) -> None:
    """For a node that we have drained. The controller noted its cordon when it first saw the old pod, which was before
    ours, so the note is ours to write. Only a change of the state label wakes it; it also ends `upgrade-failed`."""
    state = state_of(node)
    wake = {} if state in _EMPTYING else {label.UPGRADE_STATE: None if state == REQUIRED else REQUIRED}
    update_node(api, node.name, {SKIP: None, **wake}, cordoned=True, annotations={KEEP_CORDON: "true"})


def let_go(api: Api, node: Node) -> None:
    """For a node whose pods are current. After a change was taken back, `upgrade-required` is still there, and the
    controller would evict the node's pods for nothing."""
    stale = {label.UPGRADE_STATE: None} if state_of(node) == REQUIRED else {}
    update_node(api, node.name, {SKIP: None, **stale}, annotations={HOLD: None, KEEP_CORDON: None})
