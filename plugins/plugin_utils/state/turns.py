# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Turns: which nodes are out of service because of us. One ConfigMap, so that a claim is atomic."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ApiError, ClusterError
from .record import FORMAT, STATE_NAMESPACE, parse_versioned

_NAME = "gpuops-nvidia-turns"
_PATH = paths.of("configmaps", STATE_NAMESPACE, _NAME)


@dataclass(frozen=True)
class Turn:
    operation: str
    was_cordoned: bool
    since: float
    touched: bool = False  # for an operation without phases: the host may be half changed
    work: Object = field(default_factory=dict)  # what that operation must know in order to finish


Turns = dict[str, Turn]


def unavailable_limit(setting: str | int, nodes: int, variable: str = "gpu_max_unavailable") -> int:
    """A number, or a percentage of the GPU nodes: rounded down, but never below one."""
    match = re.fullmatch(r"\s*(\d+)\s*(%?)\s*", str(setting))
    if not match or int(match[1]) < 1 or (match[2] and int(match[1]) > 100):
        raise ClusterError(f"{variable} is {setting!r}. Give a number from 1 up, or 1% to 100%.")
    return max(1, math.floor(nodes * int(match[1]) / 100)) if match[2] else int(match[1])


def with_claim(turns: Mapping[str, Turn], node: str, turn: Turn, limit: int, set_aside: Collection[str]) -> Turns:
    """A node that has its turn keeps it, and with it the cordon state from before."""
    if node in turns:
        return {**turns, node: replace(turns[node], operation=turn.operation)}
    out = sorted(set(turns) - set(set_aside))
    if len(out) >= limit:
        raise ClusterError(
            f"{node} can't start: gpu_max_unavailable is {limit}, and {', '.join(out)} is out of service already. "
            "Finish it, roll it back, or name it in gpu_skip_nodes."
        )
    return {**turns, node: turn}


def read_turns(api: Api) -> Turns:
    return _parse(api.find(_PATH))


def claim_turn(api: Api, node: str, turn: Turn, limit: int, set_aside: Collection[str]) -> Turn:
    return _update(api, lambda turns: with_claim(turns, node, turn, limit, set_aside))[node]


def mark_touched(api: Api, node: str, work: Object | None = None) -> None:
    _update(api, lambda turns: {**turns, node: replace(turns[node], touched=True, work=work or turns[node].work)})


def release_turn(api: Api, node: str) -> None:
    _update(api, lambda turns: {name: turn for name, turn in turns.items() if name != node})


def _parse(config_map: Object | None) -> Turns:
    if config_map is None:
        return {}
    stored = parse_versioned(config_map.get("data", {}).get("turns.json", ""), f"ConfigMap {STATE_NAMESPACE}/{_NAME}")
    return {node: Turn(**turn) for node, turn in stored["turns"].items()}


def _update(api: Api, change: Callable[[Turns], Turns]) -> Turns:
    while True:
        current = api.find(_PATH)
        before = _parse(current)
        after = change(before)
        if after == before:
            return after
        text = json.dumps({"format": FORMAT, "turns": {node: asdict(turn) for node, turn in after.items()}})
        body = {"metadata": current["metadata"] if current else {"name": _NAME}, "data": {"turns.json": text}}
        try:
            if current is None:
                api.create(paths.of("configmaps", STATE_NAMESPACE), body)
            elif after:
                api.replace(_PATH, body)
            else:
                api.delete(_PATH, preconditions={"resourceVersion": current["metadata"]["resourceVersion"]})
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        else:
            return after
