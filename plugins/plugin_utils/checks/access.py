# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether we see the hosts and the cluster, and whether each host is its Node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..cluster.survey import Cluster
from ..kube import access
from ..model.finding import Finding
from ..model.hosts import Host
from ..model.lookup import name_of
from .catalogue import declare

UNREACHABLE = declare(
    "host-unreachable",
    "The host could not be read.",
    "Restore SSH and sudo on it. To let a run go on without it, name it in gpu_skip_nodes.",
)
INCOMPLETE = declare(
    "host-facts-incomplete",
    "A part of the host could not be read, so the checks that rest on it prove nothing.",
    "Mend what the evidence names.",
    waivable=True,
)
NO_NODE = declare(
    "host-without-node",
    "No Node of this cluster matches the host.",
    "Set gpu_node_name for the host, and check that gpu_kubeconfig and gpu_context name the right cluster.",
)
NOT_ITS_NODE = declare(
    "host-is-not-its-node",
    "The host's boot ID is not the one that its Node reports, so a drain and a reboot could hit different machines.",
    "Correct the host's address or gpu_node_name. If it has just rebooted, wait until its kubelet reports.",
)
SHARED_NODE = declare(
    "hosts-share-node",
    "Several inventory hosts stand for one Node.",
    "Keep one of them in the inventory, or correct their gpu_node_name.",
)
FORBIDDEN = declare(
    "cluster-forbidden",
    "RBAC keeps us from reading a part of the cluster.",
    "Grant the account the right to get and list what the evidence names.",
)
UNVERIFIED = declare(
    access.UNVERIFIED,
    "The API server's certificate isn't verified, so whoever answers at its address gets the token.",
    "Give the cluster's CA certificate: in the kubeconfig, in K8S_AUTH_SSL_CA_CERT or in AWX's credential.",
    waivable=True,
    harmless="You have chosen this yourself: by the waiver, by validate_certs, or in the kubeconfig.",
)
BAD_RECORD = declare(
    "record-unreadable",
    "A migration record is damaged, or was written by a newer release.",
    "Use the release of gpuops.nvidia that wrote it, or restore the record from a backup.",
)

_TO_DIAGNOSE = ("health", "kernel_log", "upgrades", "dkms", "initramfs", "fabric_manager", "unattended_upgrades")


def check_reads(cluster: Cluster) -> Iterator[Finding]:
    if cluster.forbidden:
        yield FORBIDDEN(None, "", cluster.forbidden)
    if cluster.unreadable:
        yield BAD_RECORD(None, "", cluster.unreadable)


def unreachable(host: Host) -> Finding:
    return UNREACHABLE(name_of(host), f"The host {host.name} could not be read.", [host.error])


def check_gaps(host: Host, for_diagnosis: bool = False) -> Iterator[Finding]:
    gaps = [f"{part}: {why}" for part, why in host.facts.unread.items() if for_diagnosis or part not in _TO_DIAGNOSE]
    gaps += ["smi: nvidia-smi lacks permission"] * (for_diagnosis and host.facts.smi.status == "permission")
    if gaps:
        yield INCOMPLETE(name_of(host), "", gaps)


def check_identity(host: Host, cluster: Cluster, may_have_rebooted: bool = False) -> Iterator[Finding]:
    node = cluster.nodes.get(host.node or "")
    boot_id, machine_id = host.facts.boot_id, host.facts.machine_id
    if node is None:
        if cluster.nodes or not cluster.forbidden:
            yield NO_NODE(host.name, "", [f"Host name {host.facts.hostname}, boot ID {boot_id}"])
        return
    if boot_id and boot_id == node.boot_id:
        return
    # Clones share a machine ID, so it counts only while no Node claims this boot.
    owners = [other.name for other in cluster.nodes.values() if boot_id and other.boot_id == boot_id]
    if may_have_rebooted and machine_id and machine_id == node.machine_id and not owners:
        return
    evidence = [f"Host {host.name}: {boot_id or 'unknown'}", f"Node {node.name}: {node.boot_id or 'unknown'}"]
    yield NOT_ITS_NODE(node.name, "", [*evidence, *(f"The host is Node {owner}" for owner in owners)])


def check_shared_nodes(hosts: Iterable[Host]) -> Iterator[Finding]:
    by_node = defaultdict(list)
    for host in hosts:
        by_node[host.node].append(host.name)
    for node, names in by_node.items():
        if node and len(names) > 1:
            yield SHARED_NODE(node, "", names)
