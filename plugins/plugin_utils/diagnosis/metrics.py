# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A diagnosis as metrics."""

from __future__ import annotations

from collections.abc import Iterator

from ..model.finding import ERROR
from ..reports import Metric
from ..reports.model import Document


def diagnosis_metrics(document: Document) -> Iterator[Metric]:
    rows = document["nodes"]
    yield Metric(
        "node_broken",
        "Whether diagnose has found an error on the node.",
        [({"node": row["node"]}, row["status"] == ERROR) for row in rows],
    )
    yield Metric(
        "node_layer_info",
        "The state of each layer of a node: ok, warning, error or unknown.",
        [
            ({"node": row["node"], "layer": layer, "state": state}, 1)
            for row in rows
            for layer, state in row["layers"].items()
        ],
    )
