# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a run reads before it plans."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from ..cluster.plan import Choices
from ..cluster.survey import Cluster, read_cluster
from ..cluster.waiting import node_states
from ..kube.api import Api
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
