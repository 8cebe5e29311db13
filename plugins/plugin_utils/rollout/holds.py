# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Holding nodes back from the operator's upgrade controller, and letting them go one by one."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from ...module_utils._cluster import labels as label
from ...module_utils._cluster.api import Api
from ...module_utils._cluster.node import Node
from ...module_utils._cluster.node_update import update_node
from ...module_utils._cluster.record import FORMAT, parse_versioned

HOLD = "gpuops.nvidia/upgrade"  # an annotation. It marks the skip label as ours
SKIP = f"{label.UPGRADE}.skip"
KEEP_CORDON = f"{label.UPGRADE}.node-initial-state.unschedulable"

REQUIRED = "upgrade-required"
RESTARTING = "pod-restart-required"
VALIDATING = "validation-required"
DONE = "upgrade-done"
FAILED = "upgrade-failed"
_EMPTYING = ("cordon-required", "wait-for-jobs-required", "pod-deletion-required", "drain-required")


@dataclass(frozen=True)
class Hold:
    """The node as it was before the change."""

    driver: str | None = None
    resources: dict[str, int] | None = None  # None: any GPU will do
    stale_plugin: str | None = None  # the UID of a plugin pod whose config has changed since it started


def hold_of(node: Node) -> Hold | None:
    if HOLD not in node.annotations:
        return None
    stored = parse_versioned(node.annotations[HOLD], f"Node {node.name}")
    return Hold(stored.get("driver"), stored.get("resources"), stored.get("stale_plugin"))


def state_of(node: Node) -> str | None:
    return node.labels.get(label.UPGRADE_STATE)


def held_by_others(node: Node) -> bool:
    return node.labels.get(SKIP) == "true" and HOLD not in node.annotations


def in_controllers_hands(node: Node) -> bool:
    """Past the point at which the skip label works. A node that was fenced since keeps a label that means nothing."""
    return state_of(node) not in (None, REQUIRED, DONE) and not node.fenced


def cordoned_by_others(node: Node) -> bool:
    return node.annotations.get(KEEP_CORDON) == "true" if in_controllers_hands(node) else node.cordoned


def has_controller(node: Node) -> bool:
    return node.annotations.get(f"{label.UPGRADE}-enabled") == "true"


def hold(api: Api, node: Node, before: Hold) -> None:
    if hold_of(node) != before or node.labels.get(SKIP) != "true":
        update_node(
            api, node.name, {SKIP: "true"}, annotations={HOLD: json.dumps({"format": FORMAT, **asdict(before)})}
        )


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
