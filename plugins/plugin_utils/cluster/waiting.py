# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Waiting for objects to change, by watches, with a deadline."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ApiError, DeadlineError
from ..model.node import Node
from ..model.workloads import DaemonSet, Pod

T = TypeVar("T")
_TICK = 5


def states(api: Api, path: str, timeout: float, tick: int = _TICK, **query: Any) -> Iterator[list[Object]]:
    """The objects now, after each change, and at least every `tick` seconds. Ends at the deadline."""
    deadline = time.monotonic() + timeout
    version = ""
    objects: dict[str, Object] = {}
    while True:
        if not version:
            pages = list(api.pages(path, **query))
            objects = {item["metadata"]["uid"]: item for page in pages for item in page.get("items") or ()}
            version = pages[0]["metadata"]["resourceVersion"]
        yield list(objects.values())
        left = deadline - time.monotonic()
        if left <= 0:
            return
        for event in _events(api, path, version, min(tick, math.ceil(left)), query):
            if event["type"] == "ERROR":
                version = ""
                time.sleep(0.5)
                break
            metadata = event["object"]["metadata"]
            version = metadata["resourceVersion"]
            if event["type"] == "DELETED":
                objects.pop(metadata["uid"], None)
            else:
                objects[metadata["uid"]] = event["object"]
            yield list(objects.values())


def _events(api: Api, path: str, version: str, seconds: int, query: Object) -> Iterator[Object]:
    try:
        yield from api.events(path, version, seconds, **query)
    except ApiError as error:
        if error.status != 410:
            raise
        yield {"type": "ERROR"}


def pod_states(api: Api, node: str, timeout: float, tick: int = _TICK) -> Iterator[list[Pod]]:
    for items in states(api, paths.of("pods"), timeout, tick, fieldSelector=f"spec.nodeName={node}"):
        yield [Pod.parse(item) for item in items]


def node_states(api: Api, name: str, timeout: float) -> Iterator[Node]:
    for items in states(api, paths.NODES, timeout, fieldSelector=f"metadata.name={name}"):
        yield from map(Node.parse, items)


def wait_for_node(api: Api, name: str, timeout: float, complaint: Callable[[Node], str]) -> Node:
    """Until `complaint` has nothing to say."""
    said = "the Node is gone"
    for node in node_states(api, name, timeout):
        said = complaint(node)
        if not said:
            return node
    raise DeadlineError(f"{name}, after {timeout:.0f} s: {said}")


def wait_until_observed(api: Api, namespace: str, name: str, timeout: float = 60) -> DaemonSet:
    for items in states(api, paths.of("daemonsets", namespace), timeout, fieldSelector=f"metadata.name={name}"):
        if items and DaemonSet(items[0]).observed:
            return DaemonSet(items[0])
    raise DeadlineError(f"The DaemonSet controller hasn't seen the change to {namespace}/{name} in {timeout:.0f} s.")


def wait_for_plugin_rollout(api: Api, namespace: str, ready: int, timeout: float) -> None:
    """Until a rolling update has replaced every pod of the operator's plugin, and `ready` of them are ready again."""

    def rolls(daemonset: DaemonSet) -> bool:
        status = daemonset.raw.get("status", {})
        desired = status.get("desiredNumberScheduled", 0)
        by_itself = daemonset.raw["spec"]["updateStrategy"]["type"] == "RollingUpdate"
        behind = by_itself and status.get("updatedNumberScheduled", 0) < desired
        return not daemonset.observed or behind or status.get("numberReady", 0) < min(ready, desired)

    rolling: list[str] = []
    for items in states(api, paths.of("daemonsets", namespace), timeout):
        rolling = [d.title for d in map(DaemonSet, items) if d.operand and d.component == "plugin" and rolls(d)]
        if not rolling:
            return
    raise DeadlineError(f"{', '.join(rolling)} still replaces its pods after {timeout:.0f} s. Run `diagnose`.")


def wait_until_none(api: Api, path: str, timeout: float, **query: Any) -> None:
    items: list[Object] = []
    for items in states(api, path, timeout, **query):
        if not items:
            return
    names = ", ".join(item["metadata"]["name"] for item in items)
    raise DeadlineError(f"Still there after {timeout:.0f} s, in {path}: {names}")
