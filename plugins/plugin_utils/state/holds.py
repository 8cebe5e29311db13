# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A hold: the annotation that says how a node was before we held it back from the upgrade controller."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from .record import FORMAT, parse_versioned

HOLD = "gpuops.nvidia/upgrade"  # an annotation. It marks the skip label as ours


@dataclass(frozen=True)
class Hold:
    """The node as it was before the change."""

    driver: str | None = None
    resources: dict[str, int] | None = None  # None: any GPU will do
    stale_plugin: str | None = None  # the UID of a plugin pod whose config has changed since it started
    devices: dict[str, int] | None = None  # its GPUs and MIG slices, from which a new config gives its resources


def encode_hold(hold: Hold) -> str:
    return json.dumps({"format": FORMAT, **asdict(hold)})


def decode_hold(text: str, node: str) -> Hold:
    stored = parse_versioned(text, f"Node {node}")
    return Hold(stored.get("driver"), stored.get("resources"), stored.get("stale_plugin"), stored.get("devices"))
