# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reading and changing one Node."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ApiError, ClusterError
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
    """Patches the Node in one step. The version makes sure that a run which froze before it can't write late."""
    written = {**(annotations or {}), **({label.RECORD: encode(record)} if record else {})}
    patch: Object = {"metadata": {"labels": dict(labels or {}), "annotations": written}}
    if cordoned is not None:
        patch["spec"] = {"unschedulable": cordoned or None}
    while True:
        patch["metadata"]["resourceVersion"] = api.get(f"{paths.NODES}/{name}")["metadata"]["resourceVersion"]
        try:
            return Node.parse(api.patch(f"{paths.NODES}/{name}", patch))
        except ApiError as error:
            if error.status != 409:
                raise


def stamped(record: NodeRecord, event: str) -> NodeRecord:
    return replace(record, timeline={**record.timeline, event: round(time.time(), 1)})
