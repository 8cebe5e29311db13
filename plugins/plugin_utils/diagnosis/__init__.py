# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finds the lowest broken layer of each node, from the hosts, the cluster or both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..checks import access
from ..checks.catalogue import declare, in_order
from ..model.finding import INFO, Finding
from . import driver, handover, hangs, mig, operator, plugin, pods, runtime, settings, updates
from .folding import fold
from .view import ClusterView

NOTHING = declare(
    "nothing-to-diagnose",
    "There is neither a host nor a cluster to look at.",
    "Give an inventory with the group gpu_nodes, or a cluster through gpu_kubeconfig, KUBECONFIG or K8S_AUTH_*.",
)
NO_CLUSTER = declare(
    "cluster-unreachable",
    "A cluster is configured and could not be read, so only the hosts were judged.",
    "Correct the access, or set gpu_diagnose_cluster=false.",
)
NO_GPU_NODES = declare(
    "no-gpu-nodes",
    "No Node has a GPU label, offers a GPU or runs a device plugin.",
    "Diagnose with the GPU hosts in the inventory, and check that this is the right cluster.",
)

_NEEDED = ("nodes", "pods", "daemonsets", "clusterpolicies", "nvidiadrivers")
# Facts before logs: the first wording of an id stays.
_LAYERS = (driver, runtime, settings, mig, pods, plugin, hangs, handover, updates)


def diagnose(view: ClusterView) -> list[Finding]:
    by_node: dict[str | None, list[Finding]] = defaultdict(list)
    for machine in view.machines:
        by_node[machine.name] += [finding for layer in _LAYERS for finding in layer.check(machine)]
    for finding in (*operator.check(view), *hangs.check_unscheduled(view)):
        if finding.node is None or finding.node in by_node:
            by_node[finding.node].append(finding)
    findings = [*_check_access(view), *by_node.pop(None, ()), *(f for found in by_node.values() for f in fold(found))]
    if any(f.node and f.severity != INFO and f.id != driver.UNCOVERED.id for f in findings):
        findings = [finding for finding in findings if finding.id != operator.POLICY.id]
    hosts = {machine.name: machine.host.name for machine in view.machines if machine.host}
    return in_order(replace(f, fix=f.fix.replace("HOST_NAME", hosts.get(f.node or "", f.node or ""))) for f in findings)


def _check_access(view: ClusterView) -> Iterator[Finding]:
    cluster = view.cluster
    for host in view.hosts:
        if not host.facts:
            yield access.unreachable(host)
        else:
            yield from access.check_gaps(host, for_diagnosis=True)
            yield from access.check_identity(host, cluster) if cluster else ()
    if not view.hosts and not view.sees("nodes"):
        yield NOTHING(None, "", [view.cluster_error, *(cluster.forbidden if cluster else ())])
    elif cluster is None:
        if view.cluster_error:
            yield NO_CLUSTER(None, "", view.cluster_error.splitlines())
    else:
        yield from access.check_shared_nodes(view.hosts)
        # An account that may only view is fine: it misses Helm's Secrets, which no rule needs.
        blind = not all(map(view.sees, _NEEDED))
        yield from (f for f in access.check_reads(cluster) if blind or f.id != access.FORBIDDEN.id)
        if not (view.machines or view.set_aside):
            yield NO_GPU_NODES(None, "", [f"The cluster has {len(cluster.nodes)} Nodes"])
