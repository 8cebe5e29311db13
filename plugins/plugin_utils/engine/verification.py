# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""`verify`: nodes that are in service against their record, and the user's own checks. It evicts nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..checks import run_kinds as kinds
from ..checks.user_checks import UserCheck, run_check, selected_objects
from ..cluster.node_update import read_pods_on
from ..cluster.survey import Cluster
from ..kube.api import Api
from ..kube.errors import ClusterError
from ..model.finding import Finding
from ..model.hosts import Host
from ..model.node import Node, gpu_resources
from ..model.workloads import free_resources
from ..operator.probes import GpuBusy, Probe
from ..operator.proof import resource_complaint, run_workload
from ..reports import NodeRow
from ..state import labels as label

_AT_ONCE = 4  # the client's pool has no more connections to spare
_BUSY = ("busy", "every GPU is in use, so no test pod ran")


def verify_hosts(
    api: Api, cluster: Cluster, hosts: Sequence[Host], probe: Probe | None
) -> tuple[list[NodeRow], list[Finding]]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        rows = list(pool.map(lambda host: _verify(api, cluster, host, probe), hosts))
    failed = (row for row in rows if row.status == "failed")
    return rows, [kinds.NOT_VERIFIED(row.node, row.reason, row.details["evidence"]) for row in failed]


def check_user_checks(api: Api, checks: Iterable[Any]) -> list[Finding]:
    """Refuses those of gpu_checks that couldn't be run at the end."""
    findings = []
    for given in checks:
        try:
            selected_objects(api, UserCheck.parse(given))
        except ClusterError as error:
            findings.append(kinds.CHECK_INVALID(None, evidence=str(error).splitlines()))
    return findings


def check_findings(api: Api, checks: Iterable[Any]) -> list[Finding]:
    findings = []
    for given in checks:
        try:
            check = UserCheck.parse(given)
            if failures := run_check(api, check):
                findings.append(kinds.CHECK_FAILED(None, f"The check {check.title} doesn't hold.", failures))
        except ClusterError as error:
            findings.append(kinds.CHECK_INVALID(None, evidence=str(error).splitlines()))
    return findings


def _verify(api: Api, cluster: Cluster, host: Host, probe: Probe | None) -> NodeRow:
    node = cluster.nodes.get(host.node or "")
    expected = host.expected_resources or (node.record.resources if node and node.record else None)
    try:
        if node is None:
            raise ClusterError(f"No Node matches the host {host.name}. Set gpu_node_name for it.")
        status, *lines = _prove(api, cluster, node, expected, probe)
    except ClusterError as error:
        status, lines = "failed", str(error).splitlines()
    return NodeRow(
        node=host.node or host.name,
        status=status,
        reason=lines[0],
        resources_before=expected,
        resources_after=node.allocatable if node else None,
        driver_after=host.driver_version,
        snapshot=host.pauses_kernel_upgrades,
        details={"evidence": lines[1:]} if status == "failed" else {},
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
        return _BUSY
    if probe is None:
        return "counted", ""
    plugin = next((pod for pod in pods if pod.component == "plugin"), None)
    try:
        return "verified", run_workload(api, node.name, min(free), probe, plugin)
    except GpuBusy:
        # Either a workload has just taken the last one, or the plugin refuses what it offers.
        if gpu_resources(free_resources(node.allocatable, read_pods_on(api, node.name))):
            raise
        return _BUSY
