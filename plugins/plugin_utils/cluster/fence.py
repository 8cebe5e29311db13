# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The node labels that decide whose pods run on a node. Each function gives one patch; None removes a label."""

from __future__ import annotations

from collections.abc import Mapping

from ..model.node import Node
from ..state import labels as label
from ..state.record import NodeRecord

Labels = dict[str, str | None]

_MANAGED = (label.DEPLOY, label.GPU_PRESENT, label.MIG_CONFIG, label.UPGRADE, label.PCI)
_ALWAYS_NEEDED = ("operands", "driver", "container-toolkit", "device-plugin", "operator-validator")


def managed_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in labels.items() if name.startswith(_MANAGED)}


def waiting(record: NodeRecord) -> Labels:
    """The node serves with its host driver, and the operator is held back."""
    if record.served_by == "standalone":
        # Without NFD's label the operator would set gpu.present to false, and so remove the standalone plugin.
        return {label.FENCE: "false", label.STANDALONE: "true", label.PCI: "true"}
    return {**_switched_off(record), label.FENCE: None, **dict.fromkeys(record.held_back, "false")}


def emptied() -> Labels:
    """Neither plugin runs on the node."""
    return {label.FENCE: "false", label.STANDALONE: None}


def handed_over(node: Node, record: NodeRecord) -> Labels:
    """Deploy labels go, `pre-installed` among them, and the operator writes them anew. What an admin set stays."""
    needed = {label.DEPLOY + name for name in _ALWAYS_NEEDED}
    patch: Labels = {name: None for name in node.labels if name.startswith(label.DEPLOY)}
    patch |= {name: value for name, value in _switched_off(record).items() if name not in needed}
    if record.mig_profile:
        patch |= {label.MIG_CONFIG: record.mig_profile, label.DEPLOY_MIG_MANAGER: "true"}
    return {**patch, **record.group_labels, label.FENCE: None, label.STANDALONE: None}


def handed_back(node: Node, record: NodeRecord) -> Labels:
    stale = {
        name: record.labels.get(name) for name in node.labels if name.startswith((label.UPGRADE, label.MIG_CONFIG))
    }
    return {**stale, **{name: record.labels.get(name) for name in record.group_labels}, **waiting(record)}


def as_found(node: Node, record: NodeRecord) -> Labels:
    return {**dict.fromkeys((*managed_labels(node.labels), label.PHASE, label.STANDALONE)), **record.labels}


def _switched_off(record: NodeRecord) -> Labels:
    return {name: value for name, value in record.labels.items() if name.startswith(label.DEPLOY) and value == "false"}
