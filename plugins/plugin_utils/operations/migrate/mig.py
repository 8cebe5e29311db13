# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A node's MIG layout as a profile for the operator's MIG manager, which would otherwise switch MIG off."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable

import yaml

from ....module_utils._host.gpus import Gpu
from ...kube.api import Object
from ...model.node import Node
from ...operator.mig_profiles import PROFILE_PREFIX
from ...state import labels as label

DISABLED = "all-disabled"
_DISABLED_PROFILE = [{"devices": "all", "mig-enabled": False}]


def layout_of(gpus: Iterable[Gpu]) -> list[Object]:
    """In the MIG manager's format, by the GPUs' order on the bus. Empty if no GPU has MIG on."""
    layout = []
    for index, gpu in enumerate(gpus):
        entry: Object = {"devices": [index], "mig-enabled": gpu.mig_mode == "enabled"}
        if entry["mig-enabled"]:
            entry["mig-devices"] = dict(sorted(Counter(gpu.mig_devices).items()))
        layout.append(entry)
    return layout if any(entry["mig-enabled"] for entry in layout) else []


def profile_name(layout: list[Object]) -> str:
    return PROFILE_PREFIX + hashlib.sha256(json.dumps(layout, sort_keys=True).encode()).hexdigest()[:10]


def applied_profile(node: Node) -> str | None:
    """The profile that a MIG manager has already put on this node."""
    name = node.labels.get(label.MIG_CONFIG)
    return name if name not in (None, DISABLED) and node.labels.get(label.MIG_STATE) == "success" else None


def with_profiles(config: str, layouts: Iterable[list[Object]]) -> str:
    profiles = (yaml.safe_load(config) or {}).get("mig-configs") or {}
    profiles = {DISABLED: _DISABLED_PROFILE, **profiles, **{profile_name(layout): layout for layout in layouts}}
    return yaml.safe_dump(json.loads(json.dumps({"version": "v1", "mig-configs": profiles})))
