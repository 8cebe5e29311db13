# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which driver each node should run, and whether its pods are their DaemonSets' newest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ..cluster.revisions import HASH
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.values import lookup
from ..model.node import Node
from ..model.selectors import drivers_selecting
from ..model.workloads import DaemonSet, Pod
from ..state.holds import Hold
from .images import driver_container, driver_image
from .trial import FirstPull

POLICY = ""  # in place of a group's name: the ClusterPolicy's own driver
LAYERS = ("driver", "toolkit", "plugin", "validator")

Sources = dict[str, Object]  # what makes driver pods: each one's spec, by its name


def sources_of(policy: Object | None, drivers: Iterable[Object]) -> Sources:
    if policy is None or not lookup(policy, "spec.driver.enabled", True):
        return {}
    if lookup(policy, "spec.driver.useNvidiaDriverCRD"):
        return {driver["metadata"]["name"]: driver["spec"] for driver in drivers}
    return {POLICY: lookup(policy, "spec.driver", {})}


def read_sources(api: Api) -> Sources:
    return sources_of(next(api.items(paths.CLUSTER_POLICIES), None), api.items(paths.NVIDIA_DRIVERS))


def selecting(sources: Sources, node: Node) -> list[str]:
    named = [{"name": name, "spec": spec} for name, spec in sorted(sources.items())]
    return [source["name"] for source in drivers_selecting(node.labels, named)]


def source_of(sources: Sources, node: Node) -> str | None:
    return next(iter(selecting(sources, node)), None)


def title(source: str) -> str:
    return f"the group {source}" if source else "the ClusterPolicy"


def first_pull(spec: Object, node: Node, operator: str) -> FirstPull | None:
    """The driver image that this release of the operator will give the node, if its labels tell."""
    image = driver_image(spec, node.labels, operator)
    return FirstPull(node.name, image, list(spec.get("imagePullSecrets") or ())) if image else None


def version_in(image: str) -> str:
    """A tag is VERSION-SYSTEM, or BRANCH-KERNEL-SYSTEM for a precompiled driver."""
    name, _at, digest = image.rpartition("/")[2].partition("@")
    tag = name.partition(":")[2]
    branch = tag.partition("-")[0]
    return branch if branch.isdigit() else tag.rpartition("-")[0] or tag or digest


def driver_pod(pods: Iterable[Pod]) -> Pod | None:
    drivers = (pod for pod in pods if pod.operand and pod.component == "driver")
    return min(drivers, key=lambda pod: bool(pod.deleted), default=None)


def running_version(pods: Iterable[Pod]) -> str | None:
    pod = driver_pod(pods)
    return next((version_in(c.image) for c in pod.containers if c.name == "nvidia-driver-ctr"), None) if pod else None


def template_version(daemonset: DaemonSet) -> str:
    return version_in(driver_container(daemonset.pod_spec)["image"])


@dataclass(frozen=True)
class Operands:
    """The operator's DaemonSets that a node needs in order to serve, and each one's newest revision, by name."""

    daemonsets: dict[str, DaemonSet] = field(default_factory=dict)
    revisions: dict[str, str] = field(default_factory=dict)
    stale_plugin: str | None = None

    @classmethod
    def of(cls, daemonsets: Iterable[DaemonSet], revisions: Sequence[Object] = ()) -> Operands:
        layers = {d.name: d for d in daemonsets if d.operand and d.component in LAYERS}
        names = {daemonset.raw["metadata"].get("uid"): name for name, daemonset in layers.items()}
        newest = {
            names[owner["uid"]]: revision["metadata"]["labels"][HASH]
            for revision in sorted(revisions, key=lambda revision: revision["revision"])
            for owner in revision["metadata"].get("ownerReferences", ())
            if owner["uid"] in names
        }
        return cls(layers, newest)

    @classmethod
    def read(cls, api: Api, namespace: str) -> Operands:
        daemonsets = list(map(DaemonSet, api.items(paths.of("daemonsets", namespace))))
        return cls.of(daemonsets, list(api.items(paths.of("controllerrevisions", namespace))))

    def knowing(self, hold: Hold | None) -> Operands:
        """For one node. The plugin reads its config once, and a new one makes no new revision."""
        return replace(self, stale_plugin=hold.stale_plugin if hold else None)

    def is_outdated(self, pod: Pod) -> bool:
        """The pod of a DaemonSet that came after this reading isn't."""
        newest = self.revisions.get(pod.owner_name) if pod.operand else None
        return pod.orphaned or pod.uid == self.stale_plugin or (newest is not None and pod.labels.get(HASH) != newest)

    def outdated(self, pods: Iterable[Pod]) -> set[str]:
        return {str(pod.component) for pod in pods if self.is_outdated(pod)}

    def source_running(self, pods: Iterable[Pod]) -> str | None:
        pod = driver_pod(pods)
        return self.daemonsets[pod.owner_name].group if pod and pod.owner_name in self.daemonsets else None
