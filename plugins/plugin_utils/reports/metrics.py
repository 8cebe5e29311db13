# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A report in Prometheus's text format. Anyone may read it, so labels hold names, ids and versions, and no sentence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .model import Document

Labels = Mapping[str, str | None]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@dataclass(frozen=True)
class Metric:
    """A gauge. What isn't known has no sample, so that it can't pass for a zero."""

    name: str
    help: str
    samples: Sequence[tuple[Labels, float]]


def metrics_text(document: Document, metrics: Iterable[Metric], now: float) -> str:
    """These metrics, after those that every report has. Each sample gets the label `cluster`."""
    origin = document["origin"]
    cluster = {"cluster": origin["context"] or origin["server"].rpartition("://")[2]}
    lines = []
    for metric in (metric for metric in (*_of_every_report(document, now), *metrics) if metric.samples):
        name = f"gpuops_{metric.name}"
        lines += [f"# HELP {name} {metric.help}", f"# TYPE {name} gauge"]
        lines += [f"{name}{_braces({**cluster, **labels})} {int(value)}" for labels, value in metric.samples]
    return "\n".join(lines) + "\n"


def _of_every_report(document: Document, now: float) -> Iterator[Metric]:
    report = {"report": document["name"]}
    yield Metric("report_timestamp_seconds", "When the report was written, in Unix time.", [(report, now)])
    yield Metric("report_nodes", "The nodes that the report covers.", [(report, len(document["nodes"]))])
    yield Metric("report_unseen", "The parts that were not read.", [(report, len(document["unseen"]))])
    found = Counter((finding["node"], finding["id"], finding["severity"]) for finding in document["findings"])
    yield Metric(
        "findings",
        "The findings of one id on one node. Those about the cluster have no node.",
        [
            ({**report, "node": node, "id": name, "severity": severity}, count)
            for (node, name, severity), count in found.items()
        ],
    )


def _braces(labels: Labels) -> str:
    pairs = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items() if value)
    return f"{{{pairs}}}" if pairs else ""
