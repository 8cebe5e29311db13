# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The report as one HTML file that loads nothing else."""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
from ansible.module_utils.common.yaml import yaml_dump

from . import timeline, view
from .model import Document, natural, some

_ASSETS = Path(__file__).with_name("assets")
_MAP_FROM = 25  # fewer nodes than this fit on the screen as rows


@dataclass(frozen=True)
class Entry:
    """A node, as the page shows it."""

    anchor: str
    row: Document
    findings: list[Document]
    state: str
    spans: list[timeline.Span]

    @property
    def own_axis(self) -> timeline.Axis:
        return timeline.Axis.around([span.start for span in self.spans])


def page_html(document: Document) -> str:
    # Not Ansible's templar: here, every value is escaped and none is ever evaluated.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=view.counted, duration=view.duration, some=some, clock=_clock, yaml=_yaml, digest=_digest
    )
    entries = _entries(document)
    columns = view.columns(document["nodes"])
    layers = [column for column in columns if column.layer]
    return environment.get_template("page.html").render(
        report=document,
        style=(_ASSETS / "page.css").read_text("utf-8"),
        script=(_ASSETS / "page.js").read_text("utf-8"),
        entries=entries,
        anchors={entry.row["node"]: entry.anchor for entry in entries},
        columns=columns,
        layers=layers,
        with_map=bool(layers) and len(entries) >= _MAP_FROM,
        tally=view.tally(document),
        cluster_name=view.cluster_name(document["origin"]),
        topics=[
            view.fold(list(same)) for _key, same in groupby(document["findings"], lambda f: (f["severity"], f["id"]))
        ],
        run=_run(document, entries),
        out_events=timeline.OUT_EVENTS,
    )


def _entries(document: Document) -> list[Entry]:
    """The worst first, and otherwise in the order given."""
    findings = view.findings_by_node(document)
    entries = [
        Entry(
            anchor=f"node-{index}",
            row=row,
            findings=findings[row["node"]],
            state=view.worst(row, findings[row["node"]]),
            spans=timeline.spans(row["timeline"]),
        )
        for index, row in enumerate(document["nodes"])
    ]
    return sorted(entries, key=lambda entry: view.urgency(entry.state))


def _run(document: Document, entries: list[Entry]) -> dict[str, Any] | None:
    times = [span.start for entry in entries for span in entry.spans]
    if not times:
        return None
    axis = timeline.Axis.around(times)
    levels = timeline.gpu_levels(document["nodes"], document["cluster"].get("total_gpu_count"))
    counts = [count for _time, count in levels]
    top = max(*counts, 1)
    # From zero, unless the dips of a large cluster would then be too small to see.
    dip = top - min(counts)
    floor = top - 4 * dip if 0 < dip < top / 10 else 0

    def height(count: int) -> float:
        return round(100 * (top - count) / (top - floor), 2)

    steps = (f"H{axis.percent(time)}V{height(count)}" for time, count in levels[1:])
    marks = [top]
    for count in (min(counts), floor):
        if height(count) - height(marks[-1]) > 9:
            marks.append(count)
    return {
        "axis": axis,
        "dense": sum(bool(entry.spans) for entry in entries) >= _MAP_FROM,
        "origin": min(times),
        "seconds": max(times) - min(times),
        "counts": counts,
        "floor": floor,
        "line": f"M0 {height(counts[0])}{''.join(steps)}H100",
        "marks": [(count, height(count)) for count in marks],
        "entries": sorted((e for e in entries if e.spans), key=lambda e: (e.spans[0].start, natural(e.row["node"]))),
        "events": [event for event in timeline.OUT_EVENTS if any(event in e.row["timeline"] for e in entries)],
    }


def _clock(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _yaml(value: Any) -> str:
    return yaml_dump(value, sort_keys=False, allow_unicode=True)


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
