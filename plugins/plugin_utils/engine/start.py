# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a run reads before it plans."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..checks import run_kinds as kinds
from ..checks.user_checks import UserCheck, selected_objects
from ..cluster.plan import Choices
from ..cluster.survey import Cluster, read_cluster
from ..cluster.waiting import node_states
from ..kube.api import Api
from ..kube.errors import ClusterError
from ..model.finding import WARNING, Finding
from ..model.hosts import Host, match_nodes
from . import order

_KUBELET_SECONDS = 60


def read_with_hosts(api: Api, given: Sequence[Host], choices: Choices) -> tuple[Cluster, list[Host]]:
    """A host that an interrupted run has just rebooted is back before its kubelet has said so."""
    cluster = read_cluster(api)
    hosts = match_nodes(given, cluster.nodes)
    out = order.nodes_out(cluster) - order.set_aside(hosts, choices)
    late = [h for h in hosts if h.node in out and h.facts and h.facts["boot_id"] != cluster.nodes[h.node].boot_id]
    for host in late:
        any(node.boot_id == host.facts["boot_id"] for node in node_states(api, str(host.node), _KUBELET_SECONDS))
    return read_cluster(api) if late else cluster, hosts


def controller_boot_id() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def check_settings(hosts: Sequence[Host], driver_owner: str | None = None) -> list[Finding]:
    """Refuses hosts that disagree on a variable of the cluster. Those on the driver count only with `driver_owner`."""
    common = {**(hosts[0].settings if hosts else {}), "gpu_driver_owner": driver_owner}
    differing = {
        host.node or host.name: [
            f"{name}: {value!r}, and {common.get(name)!r} for the cluster"
            for name, value in host.settings.items()
            if value != common.get(name) and (driver_owner or not name.startswith("gpu_driver_"))
        ]
        for host in hosts
    }
    return [kinds.SETTINGS_DIFFER(node, evidence=lines) for node, lines in differing.items() if lines]


def check_user_checks(api: Api, checks: Sequence[Any]) -> list[Finding]:
    """Refuses those of gpu_checks that couldn't be run at the end."""
    findings = []
    for given in checks:
        try:
            selected_objects(api, UserCheck.parse(given))
        except ClusterError as error:
            findings.append(kinds.CHECK_INVALID(None, evidence=str(error).splitlines()))
    return findings


def run_facts(findings: Iterable[Finding]) -> dict[str, Any]:
    """What every plan hands to its run: the token of its turns, and the warnings for the final report."""
    return {"token": uuid.uuid4().hex, "warnings": [asdict(found) for found in findings if found.severity == WARNING]}
