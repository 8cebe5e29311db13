# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How a document reads, in the terminal and on the page alike: columns, folded findings, wording."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .model import Document
from .timeline import OUT_EVENTS, spans

FAILED = "failed"
_STATES = ("error", "warning", "unknown", "ok")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, rest = divmod(max(round(seconds), 0), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m".removesuffix("00m")
    return f"{minutes}m{rest:02}s".removesuffix("00s") if minutes else f"{rest}s"


def resources(counts: Mapping[str, int] | None) -> str:
    if counts is None:
        return ""
    return ",".join(f"{name.removeprefix('nvidia.com/')}={count}" for name, count in sorted(counts.items())) or "none"


def cluster_name(origin: Document) -> str:
    context, server = origin["context"], origin["server"]
    return f"{context} ({server})" if context and server else context or server


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Document], str]
    layer: bool = False


def columns(rows: Sequence[Document]) -> list[Column]:
    """Those that have data. A value is called 'before' only next to an 'after'."""

    def text(title: str, key: str) -> Column:
        return Column(title, lambda row: row[key] or "")

    def layer(name: str) -> Column:
        return Column(name, lambda row: row["layers"].get(name, "unknown"), layer=True)

    def switch(key: str) -> Column:
        return Column(key.replace("_", " "), lambda row: {True: "yes", False: "no", None: ""}[row[key]])

    def size(key: str) -> Column:
        return Column(key.replace("_", " "), lambda row: _size(row["details"].get(key)))

    def has(key: str) -> bool:
        return any(row[key] is not None for row in rows)

    def titles(key: str, alone: str) -> tuple[str, str]:
        both = has(f"{key}_before") and has(f"{key}_after")
        return (f"{key} before", f"{key} after") if both else (alone, alone)

    offered, running = titles("resources", "resources"), titles("driver", "driver version")
    candidates = [
        text("node", "node"),
        text("status", "status"),
        *map(layer, dict.fromkeys(name for row in rows for name in row["layers"])),
        text("phase", "phase"),
        text("group", "group"),
        Column(offered[0], lambda row: resources(row["resources_before"])),
        Column(offered[1], lambda row: resources(row["resources_after"])),
        text(running[0], "driver_before"),
        text(running[1], "driver_after"),
        text("driver wanted", "driver_wanted"),
        text("owner", "driver_owner"),
        text("kernel before" if has("kernel_after") else "kernel", "kernel"),
        text("kernel after", "kernel_after"),
        *map(switch, ("cordoned", "way_back")),
        text("upgrade state", "upgrade_state"),
        Column("out of service", lambda row: duration(row["seconds_out"])),
        *map(size, ("packages", "config_changes", "evictions")),
        text("reason", "reason"),
    ]
    return [column for column in candidates if any(map(column.cell, rows))]


def _size(entries: object) -> str:
    return str(len(entries)) if isinstance(entries, list) and entries else ""


@dataclass(frozen=True)
class Folded:
    """Findings that differ only in their node and evidence. The first speaks for all."""

    first: Document
    nodes: tuple[str, ...]


def fold(findings: Sequence[Document]) -> list[Folded]:
    groups = defaultdict(list)
    for finding in findings:
        node = finding["node"]
        words = (_without_name(finding[key], node) for key in ("summary", "fix"))
        # Two findings about the cluster have only their evidence to tell them apart.
        groups[finding["severity"], finding["id"], *words, None if node else tuple(finding["evidence"])].append(finding)
    return [
        Folded(same[0], tuple(dict.fromkeys(finding["node"] for finding in same if finding["node"])))
        for same in groups.values()
    ]


def _without_name(text: str, node: str | None) -> tuple[str, ...]:
    return tuple(re.split(rf"(?<![\w-]){re.escape(node)}(?![\w-])", text)) if node and node in text else (text,)


def findings_by_node(document: Document) -> dict[str, list[Document]]:
    grouped = defaultdict(list)
    for finding in document["findings"]:
        grouped[finding["node"]].append(finding)
    return grouped


def worst(row: Document, findings: Sequence[Document]) -> str:
    states = {*row["layers"].values(), *(finding["severity"] for finding in findings)}
    if row["status"] == FAILED:
        states.add("error")
    if row["in_service"] is False or any(
        span.end is None and span.event in OUT_EVENTS for span in spans(row["timeline"])
    ):
        states.add("warning")
    return next((state for state in _STATES if state in states), "ok")


def urgency(state: str) -> int:
    return _STATES.index(state)


def tally(document: Document) -> list[tuple[str, str]]:
    """(words, state) for the report's first line. A run with a failed node never reads as 'no errors'."""
    statuses = Counter(row["status"] for row in document["nodes"] if row["status"])
    failed = statuses.pop(FAILED, 0)
    counts = document["counts"]
    trouble = [(f"{failed} {FAILED}", "error")] if failed else []
    trouble += [(counted(counts[severity], severity), severity) for severity in _STATES[:2] if counts[severity]]
    # `status` runs no diagnosis, so its lack of findings proves nothing.
    all_clear = [] if document["name"] == "status" else [("no errors or warnings", "")]
    return [
        (counted(len(document["nodes"]), "node"), ""),
        *(
            (f"{count} {'with ' + status + 's' if status in _STATES[:2] else status}", "")
            for status, count in statuses.most_common(5)
        ),
        *(trouble or all_clear),
    ]
