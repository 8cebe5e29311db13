# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reading and changing one Node."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ClusterError
from ..model.node import Node
from ..model.workloads import Pod
from ..state import labels as label
from ..state.record import NodeRecord, encode


def read_node(api: Api, name: str) -> Node:
    found = api.find(f"{paths.NODES}/{name}")
    if found is None:
        raise ClusterError(f"The cluster has no Node {name}.")
    return Node.parse(found)


def read_pods_on(api: Api, name: str) -> list[Pod]:
    return [Pod.parse(item) for item in api.items(paths.of("pods"), fieldSelector=f"spec.nodeName={name}")]


def update_node(
    api: Api,
    name: str,
    labels: Mapping[str, str | None] | None = None,
    record: NodeRecord | None = None,
    cordoned: bool | None = None,
    annotations: Mapping[str, str | None] | None = None,
) -> Node:
    """One patch, so that no one sees half of it."""
    written = {**(annotations or {}), **({label.RECORD: encode(record)} if record else {})}
    patch: Object = {"metadata": {"labels": dict(labels or {}), "annotations": written}}
    if cordoned is not None:
        patch["spec"] = {"unschedulable": cordoned or None}
    return Node.parse(api.patch(f"{paths.NODES}/{name}", patch))


def stamped(record: NodeRecord, event: str) -> NodeRecord:
    return replace(record, timeline={**record.timeline, event: round(time.time(), 1)})
