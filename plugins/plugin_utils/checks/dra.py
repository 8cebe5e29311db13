# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Nodes that serve their GPUs through Dynamic Resource Allocation, which no operation supports."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..cluster.survey import DRA_DRIVER, Cluster
from ..model.finding import PLUGIN, Finding
from .catalogue import declare

DRA_NODE = declare(
    "node-uses-dra",
    "The node serves its GPUs through DRA. We count and prove only what a device plugin offers.",
    "Leave it out with gpu_skip_nodes=NODE_NAME.",
    layer=PLUGIN,
)


def check(nodes: Iterable[str], cluster: Cluster) -> Iterator[Finding]:
    for name in sorted(cluster.dra_devices.keys() & nodes):
        yield DRA_NODE(name, "", [f"Its ResourceSlices of {DRA_DRIVER} list {cluster.dra_devices[name]} devices"])
