# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a diagnosis has to go on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from ..cluster.survey import Cluster
from ..model.facts import Facts
from ..model.hosts import Host
from ..model.lookup import dig, name_of
from ..model.node import Node, gpu_resources
from ..model.workloads import DaemonSet, Pod
from ..state import labels as label

_UNREAD = Facts()
REPAIR = "ansible-playbook gpuops.nvidia.repair --limit HOST_NAME -e gpu_confirm=true"
MIGRATE = "ansible-playbook gpuops.nvidia.migrate --limit HOST_NAME -e gpu_confirm=true"
DEVICE_PLUGIN = "ansible-playbook gpuops.nvidia.device_plugin --limit HOST_NAME -e gpu_confirm=true"


@dataclass(frozen=True)
class PodEvidence:
    events: tuple[str, ...] = ()
    log: tuple[str, ...] = ()
    original: PodEvidence | None = field(default=None, repr=False)  # with its secrets: to search, and never to quote


@dataclass(frozen=True)
class ClusterView:
    now: float
    hosts: tuple[Host, ...] = ()  # matched with their Nodes, if there is a cluster
    cluster: Cluster | None = None
    cluster_error: str = ""  # why a configured cluster couldn't be read
    pod_evidence: Mapping[str, PodEvidence] = field(default_factory=dict)  # by pod UID
    only_hosts: bool = False  # leave out the Nodes that have no host here
    set_aside: tuple[str, ...] = ()  # Nodes to leave out
    stuck_after: float = 120  # seconds
    run_at_work: bool = True  # False: no run holds the lease

    def sees(self, resource: str) -> bool:
        """Whether an empty list of these means that there are none."""
        return self.cluster is not None and not any(f"/{resource}:" in denial for denial in self.cluster.forbidden)

    def age(self, timestamp: str) -> float:
        return self.now - datetime.fromisoformat(timestamp).timestamp() if timestamp else 0

    def waited(self, pod: Pod) -> float:
        return self.age(pod.changed or pod.created)

    @cached_property
    def policy_spec(self) -> dict[str, Any]:
        return dig(self.cluster.policy, "spec", {}) if self.cluster else {}

    @cached_property
    def _daemonsets(self) -> dict[str | None, list[DaemonSet]]:
        grouped: dict[str | None, list[DaemonSet]] = {}
        for daemonset in self.cluster.daemonsets if self.cluster else ():
            grouped.setdefault(daemonset.component, []).append(daemonset)
        return grouped

    def daemonsets(self, component: str) -> list[DaemonSet]:
        return self._daemonsets.get(component, [])

    @cached_property
    def machines(self) -> list[Machine]:
        return sorted(self._machines(), key=lambda machine: machine.name)

    def _machines(self) -> Iterator[Machine]:
        cluster = self.cluster or Cluster()
        hosts: dict[str, Host] = {}
        for host in self.hosts:
            node = cluster.nodes.get(host.node or "")
            if node and node.boot_id and host.facts.boot_id not in (None, node.boot_id):
                # One machine's facts would mislead about another's pods.
                yield Machine(self, f"host {host.name}", host, None)
            elif host.facts or name_of(host) not in hosts:
                hosts[name_of(host)] = host
        for name, host in hosts.items():
            yield Machine(self, name, host, cluster.nodes.get(host.node or ""))
        if not self.only_hosts:
            for name in _gpu_node_names(cluster) - {*hosts, *self.set_aside}:
                yield Machine(self, name, None, cluster.nodes[name])


def _gpu_node_names(cluster: Cluster) -> set[str]:
    """A node that never offered a GPU may show only by its taint or its plugin. The static plugin runs everywhere."""
    tainted = (n.name for n in cluster.nodes.values() if any(taint["key"] == "nvidia.com/gpu" for taint in n.taints))
    known = {*cluster.gpu_nodes, *tainted, *(node.name for node in cluster.nodes.values() if node.had_gpus)}
    known |= cluster.dra_devices.keys() & cluster.nodes.keys()
    hinted = {pod.node for pod in cluster.pods if pod.component == "plugin" and not (known and pod.ready)}
    return known | (hinted & cluster.nodes.keys())


@dataclass(frozen=True)
class Machine:
    """A host, a Node, or both."""

    view: ClusterView = field(repr=False, compare=False)
    name: str
    host: Host | None
    node: Node | None

    @property
    def facts(self) -> Facts:
        return self.host.facts if self.host else _UNREAD

    @property
    def was_read(self) -> bool:
        return bool(self.host and self.host.facts)

    @property
    def has_host_driver(self) -> bool:
        return bool(self.host and self.host.has_host_driver)

    @property
    def pods(self) -> list[Pod]:
        return self.view.cluster.pods_on(self.node.name) if self.node and self.view.cluster else []

    def running(self, component: str) -> list[Pod]:
        return [pod for pod in self.pods if pod.component == component and not (pod.finished or pod.deleted)]

    @property
    def plugin_daemonsets(self) -> list[DaemonSet]:
        plugins = self.running("plugin")
        return [daemonset for daemonset in self.view.daemonsets("plugin") if any(map(daemonset.owns, plugins))]

    @property
    def offers_gpus(self) -> bool:
        return bool(self.node and gpu_resources(self.node.allocatable)) or self.uses_dra

    @property
    def uses_dra(self) -> bool:
        return bool(self.node and self.view.cluster and self.node.name in self.view.cluster.dra_devices)

    @property
    def awaits_toolkit(self) -> bool:
        """Until the operator's toolkit pod is ready, the runtime is meant to lack NVIDIA's handler."""
        return any(not pod.ready for pod in self.running("toolkit"))

    @property
    def is_for_vms(self) -> bool:
        return bool(self.node and self.node.labels.get("nvidia.com/gpu.workload.config", "").startswith("vm-"))

    @property
    def driver_version(self) -> str | None:
        labels = self.node.labels if self.node else {}
        parts = [labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev")]
        labelled = labels.get(label.DRIVER_VERSION) or ".".join(filter(None, parts)) or None
        return self.host.driver_version if self.host and self.host.facts else labelled

    def pod_evidence(self, pod: Pod) -> PodEvidence:
        return self.view.pod_evidence.get(pod.uid, PodEvidence())

    def original_evidence(self, pod: Pod) -> PodEvidence:
        return self.pod_evidence(pod).original or self.pod_evidence(pod)

    def kernel_log(self, *ids: str) -> list[str]:
        return [f"Kernel log: {event.line}" for event in self.facts.kernel_log if event.id in ids and not event.cleared]


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} seconds"


def moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
