# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Nodes as inventory hosts: their variables, their groups and their address."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ApiError, ClusterError
from ..model.node import Node
from ..model.selectors import drivers_selecting
from ..state.labels import PHASE

_PRODUCT = "nvidia.com/gpu.product"
_DNS_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")

Variables = dict[str, Any]


def read_hosts(api: Api, label_selector: str, detect_gpus: bool, driver_groups: bool) -> list[Variables]:
    # Not `items`: a 404 for nodes means a wrong URL, and must not pass for an empty cluster.
    nodes = (raw for page in api.pages(paths.NODES, labelSelector=label_selector) for raw in page.get("items") or ())
    drivers = _read_drivers(api) if driver_groups else []
    return [host_variables(raw, drivers) for raw in nodes if not detect_gpus or shows_gpu(raw)]


def _read_drivers(api: Api) -> list[Object]:
    try:
        return list(api.items(paths.NVIDIA_DRIVERS))
    except ApiError as error:
        if error.status != 403:
            raise
        raise ClusterError(f"{error}\nGrant that right, or set `driver_groups: false` in the inventory.") from None


def shows_gpu(raw: Object) -> bool:
    """Also at a count of zero: a node whose driver broke is the one that diagnose and repair must reach."""
    node = Node.parse(raw)
    return node.has_gpu or _PRODUCT in node.labels or node.had_gpus


def host_variables(raw: Object, drivers: Sequence[Object]) -> Variables:
    node = Node.parse(raw)
    addresses: dict[str, list[str]] = {}
    for entry in raw.get("status", {}).get("addresses") or ():
        addresses.setdefault(entry["type"], []).append(entry["address"])
    return {
        "gpu_node_name": node.name,
        "nvidia_node": {
            "labels": node.labels,
            "taints": list(node.taints),
            "addresses": addresses,
            "ready": node.ready,
            "cordoned": node.cordoned,
            "runtime": node.runtime,
            "capacity": node.capacity,
            "allocatable": node.allocatable,
            "phase": node.labels.get(PHASE),
            "product": node.labels.get(_PRODUCT),
            "driver_groups": selecting_drivers(drivers, node.labels),
        },
    }


def selecting_drivers(drivers: Sequence[Object], labels: Mapping[str, str]) -> list[str]:
    return sorted(driver["metadata"]["name"] for driver in drivers_selecting(labels, drivers))


def group_names(node: Variables) -> Iterator[str]:
    kinds = {"phase": [node["phase"]], "product": [node["product"]], "driver": node["driver_groups"]}
    for kind, values in kinds.items():
        for value in filter(None, values):
            yield f"gpu_{kind}_{re.sub('[^a-z0-9]', '_', value.lower())}"


def pick_address(addresses: Mapping[str, Sequence[str]], types: Sequence[str]) -> str | None:
    """A kubelet can report any text as its address, and this one goes onto ssh's command line."""
    return next((address for kind in types for address in addresses.get(kind, ()) if _is_address(address)), None)


def _is_address(text: str) -> bool:
    if _DNS_NAME.fullmatch(text):
        return True
    try:
        return ipaddress.IPv6Address(text).scope_id is None
    except ValueError:
        return False
