# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""`verify`: proving nodes that are in service. It evicts nothing."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ..checks import run_kinds as kinds
from ..checks.access import UNREACHABLE
from ..cluster.counts import due_resources
from ..cluster.node_update import read_pods_on
from ..cluster.survey import Cluster
from ..diagnosis import diagnose
from ..diagnosis.view import ClusterView
from ..kube.api import Api
from ..kube.errors import ClusterError
from ..model.finding import ERROR, Finding
from ..model.hosts import Host
from ..model.node import Node, gpu_resources
from ..model.workloads import free_resources
from ..operator.probes import GpuBusy, Probe, pull_images
from ..operator.proof import resource_complaint, run_workload
from ..reports import NodeRow
from ..state import labels as label

_AT_ONCE = 4  # the client's pool has no more connections to spare
_VERIFIED, _FAILED = "verified", "failed"
_BUSY = ("busy", "every GPU is in use, so no test pod ran")


def verify_hosts(api: Api, cluster: Cluster, hosts: Sequence[Host], probe: Probe | None) -> list[NodeRow]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(lambda host: _verify(api, cluster, host, probe), hosts))


def verify_serving(
    api: Api, cluster: Cluster, hosts: Sequence[Host], probe: Probe | None, open_only: bool
) -> tuple[list[NodeRow], list[Finding]]:
    """Where no test pod could use a GPU, the diagnosis decides. With `open_only`, a cordoned node fails."""
    errors = defaultdict(list)
    for found in diagnose(ClusterView(time.time(), tuple(hosts), cluster, only_hosts=True)):
        if found.severity == ERROR and (found.evidence or found.id != UNREACHABLE.id):  # else nobody tried to read it
            errors[found.node].append(f"{found.id}: {found.summary}")

    def judged(row: NodeRow) -> NodeRow:
        if row.status == _FAILED:
            return row
        if row.status != _VERIFIED and errors[row.node]:
            reason = f"No test pod has used a GPU on {row.node}, and the node has a fault."
            return replace(row, status=_FAILED, reason=reason, details={"evidence": errors[row.node]})
        if open_only and cluster.nodes[row.node].cordoned:
            return replace(row, status=_FAILED, reason=f"{row.node} is cordoned, so no workload gets its GPUs.")
        return row

    rows = list(map(judged, verify_hosts(api, cluster, hosts, probe)))
    failed = (row for row in rows if row.status == _FAILED)
    return rows, [kinds.NOT_VERIFIED(row.node, row.reason, row.details.get("evidence", ())) for row in failed]


def _expected(host: Host, node: Node, cluster: Cluster) -> dict[str, int] | None:
    """The record may leave GPUs out on purpose. A node that still offers it, past what its config gives, is behind."""
    recorded, due = node.record and node.record.resources, due_resources(host, node, cluster.sharing_on(node))
    offered = gpu_resources(node.allocatable)
    outdated = due and recorded == node.allocatable and any(count > due.get(name, 0) for name, count in offered.items())
    return host.expected_resources or (None if outdated else recorded) or due


def _verify(api: Api, cluster: Cluster, host: Host, probe: Probe | None) -> NodeRow:
    node = cluster.nodes.get(host.node or "")
    expected = _expected(host, node, cluster) if node else host.expected_resources
    try:
        if node is None:
            raise ClusterError(f"No Node matches the host {host.name}. Set gpu_node_name for it.")
        status, *lines = _prove(api, cluster, node, expected, probe)
    except ClusterError as error:
        status, lines = _FAILED, str(error).splitlines()
    return NodeRow(
        node=host.node or host.name,
        status=status,
        reason=lines[0],
        resources_before=expected,
        resources_after=node.allocatable if node else None,
        driver_after=host.driver_version,
        snapshot=host.pauses_kernel_upgrades,
        details={"evidence": lines[1:]} if status == _FAILED else {},
    )


def _prove(
    api: Api, cluster: Cluster, node: Node, expected: Mapping[str, int] | None, probe: Probe | None
) -> tuple[str, str]:
    """The node's status, and a remark on it."""
    if node.phase in label.OUT_OF_SERVICE:
        raise ClusterError(f"{node.name} is out of service, in the phase {node.phase}.")
    if complaint := resource_complaint(node, expected or node.capacity or None):
        raise ClusterError(f"{node.name}: {complaint}.")
    pods = cluster.pods_on(node.name)
    free = gpu_resources(free_resources(node.allocatable, (pod for pod in pods if label.PROBE not in pod.labels)))
    if not free:
        if probe:
            pull_images(api, node.name, [probe.image], probe)  # shows at least that a pod starts
        return _BUSY
    if probe is None:
        return "counted", ""
    plugin = next((pod for pod in pods if pod.component == "plugin"), None)
    try:
        return _VERIFIED, run_workload(api, node.name, min(free), probe, plugin)
    except GpuBusy:
        # Either a workload has just taken the last one, or the plugin refuses what it offers.
        if gpu_resources(free_resources(node.allocatable, read_pods_on(api, node.name))):
            raise
        return _BUSY
