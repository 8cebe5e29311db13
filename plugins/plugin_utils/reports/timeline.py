# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""When each node was out of service, and how many GPUs the cluster had meanwhile."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..model.node import gpu_resources
from .model import Document

IN_SERVICE = "in-service"
OUT_EVENTS = ("cordoned", "drained", "cleaned", "handed-over", "rolling-back")
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_MOST_TICKS = 8


@dataclass(frozen=True)
class Span:
    event: str
    start: float
    end: float | None  # None: nothing followed, so the node is still there


@dataclass(frozen=True)
class Axis:
    start: float
    end: float

    @classmethod
    def around(cls, times: Sequence[float]) -> Axis:
        """With a margin, so that the state before the first event and after the last can be seen."""
        margin = max((max(times) - min(times)) * 0.03, 1)
        return cls(min(times) - margin, max(times) + margin)

    def percent(self, time: float | None) -> float:
        return 100 if time is None else round(100 * (time - self.start) / (self.end - self.start), 3)

    def ticks(self, origin: float) -> list[int]:
        """Round numbers of seconds after `origin`."""
        least = (self.end - origin) / _MOST_TICKS
        step = next((step for step in _TICK_SECONDS if step >= least), 86400 * math.ceil(least / 86400))
        return list(range(0, int(self.end - origin) + 1, step))


def spans(timeline: Mapping[str, float]) -> list[Span]:
    known = (*OUT_EVENTS, IN_SERVICE)
    events = sorted(timeline, key=lambda event: (timeline[event], known.index(event) if event in known else -1))
    ends = [*(timeline[event] for event in events[1:]), None]
    return [Span(event, timeline[event], end) for event, end in zip(events, ends, strict=False)]


def gpu_levels(rows: Sequence[Document], total: int | None) -> list[tuple[float, int]]:
    """(time, GPUs in service from then on). The first entry, at minus infinity, is the count at the start."""
    changes: dict[float, int] = Counter()
    for row in rows:
        serving = _gpus(row["resources_before"])
        returning = serving if row["resources_after"] is None else _gpus(row["resources_after"])
        for span in spans(row["timeline"]):
            now = returning if span.event == IN_SERVICE else 0 if span.event in OUT_EVENTS else serving
            changes[span.start] += now - serving
            serving = now
    count = sum(_gpus(row["resources_before"]) for row in rows) if total is None else total
    levels = [(-math.inf, count)]
    for time, change in sorted(changes.items()):
        if change:
            count += change
            levels.append((time, max(count, 0)))
    return levels


def _gpus(resources: Mapping[str, int] | None) -> int:
    return sum(gpu_resources(resources or {}).values())
