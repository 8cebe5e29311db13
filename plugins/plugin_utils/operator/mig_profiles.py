# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The ConfigMap of MIG profiles that a migration generates, and the values that keep it in use."""

from __future__ import annotations

from collections.abc import Iterable

from ..kube.api import Object
from ..kube.values import lookup
from ..model.node import Node
from ..state import labels as label
from ..state.labels import Phase

CONFIG_NAME = "gpuops-mig-profiles"
PROFILE_PREFIX = "gpuops-"
VALUES = {"migManager": {"enabled": True, "config": {"name": CONFIG_NAME, "create": False}}}


def lasting_values(nodes: Iterable[Node], installed: Object) -> Object:
    """Under another config, a node whose profile is one of ours would lose its slices at its next boot."""
    if lookup(installed, "migManager.config.name") != CONFIG_NAME:
        return {}
    return VALUES if any(_profile_of(node).startswith(PROFILE_PREFIX) for node in nodes) else {}


def _profile_of(node: Node) -> str:
    if node.record and node.phase != Phase.DONE:  # it gets the label at its hand-over
        return node.record.mig_profile or ""
    return node.labels.get(label.MIG_CONFIG, "")
