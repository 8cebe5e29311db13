# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Where one node stands."""

from __future__ import annotations

from enum import StrEnum

from ..cluster import holds
from ..model.node import Node, gpu_resources
from ..operator.drivers import driver_pod, running_version
from ..reports import NodeRow
from ..state import labels as label
from ..state.holds import HOLD
from ..state.labels import Phase
from .reading import Part, Reading

HOST, OPERATOR = "host", "operator"


class Standing(StrEnum):
    """The first that applies."""

    OUT = "out"  # in a turn of ours
    UPGRADING = "upgrading"  # in the hands of NVIDIA's upgrade controller
    NOT_READY = "not-ready"
    NO_GPUS = "no-gpus"
    DEGRADED = "degraded"  # some of its GPUs are unhealthy, or its driver pod is
    CORDONED = "cordoned"
    SERVING = "serving"


def status_row(node: Node, reading: Reading, set_aside: bool) -> NodeRow:
    standing = _standing(node, reading)
    owner, version = _driver(node, reading)
    state = holds.state_of(node)
    remarks = {
        "held": HOLD in node.annotations,
        "has someone's skip label": holds.held_by_others(node),
        "not Ready": not node.ready and standing is not Standing.NOT_READY,
        "in gpu_skip_nodes": set_aside,
    }
    return NodeRow(
        node.name,
        status=standing.value,
        reason=", ".join(remark for remark, applies in remarks.items() if applies),
        resources_after=gpu_resources(node.allocatable),
        driver_after=version,
        upgrade_state=None if state == holds.DONE or node.fenced else state,
        phase=node.phase,
        driver_owner=owner,
        kernel=node.kernel or None,
        cordoned=node.cordoned,
        way_back=_way_back(node, reading),
        in_service=standing is Standing.SERVING,
    )


def _standing(node: Node, reading: Reading) -> Standing:
    offered = gpu_resources(node.allocatable)
    pod = driver_pod(reading.driver_pods.get(node.name, ()))
    if node.name in reading.turns or node.phase in label.OUT_OF_SERVICE:
        return Standing.OUT
    if holds.in_controllers_hands(node) and not node.has_host_driver:
        return Standing.UPGRADING
    if not node.ready:
        return Standing.NOT_READY
    if not offered:
        return Standing.NO_GPUS
    if offered != gpu_resources(node.capacity) or (pod and not pod.serving):
        return Standing.DEGRADED
    return Standing.CORDONED if node.cordoned else Standing.SERVING


def _driver(node: Node, reading: Reading) -> tuple[str | None, str | None]:
    """Its owner and its version, as far as the cluster tells."""
    pods, record = reading.driver_pods.get(node.name, ()), node.record
    labelled = node.labels.get(label.DRIVER_VERSION)
    if pod := driver_pod(pods):
        version = running_version(pods) if pod.serving else None
        # A precompiled driver's tag names only the branch, and a digest nothing.
        return OPERATOR, version if version is None or "." in version else labelled or version
    if node.phase == Phase.ROLLING_BACK:
        return None, None
    if record and (record.driver_owner == HOST or node.phase == Phase.PENDING):
        return HOST, labelled or record.driver_before
    if node.phase in (Phase.DRAINED, Phase.CLEANED):  # the purge may have begun, or is over
        return HOST if node.phase == Phase.DRAINED else None, None
    if (record and node.phase) or (holds.in_controllers_hands(node) and not node.has_host_driver):
        return OPERATOR, labelled if Part.DRIVER_PODS in reading.unseen else None
    serves_without_pod = Part.DRIVER_PODS not in reading.unseen and gpu_resources(node.allocatable)
    return HOST if node.has_host_driver or serves_without_pod else None, labelled


def _way_back(node: Node, reading: Reading) -> bool | None:
    """Whether the records let `rollback` take it. None for a node that has not left its host driver."""
    if node.phase in (None, Phase.PENDING) or node.record is None:
        return None
    return node.record.way_back and (reading.migration is not None or Part.MIGRATION in reading.unseen)
