# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Pods, DaemonSets and disruption budgets, as far as we care."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..kube.api import Object
from ..state import labels as label
from .node import is_ready, nvidia_resources

_COMPONENT_OF_CONTAINER = {
    "nvidia-driver-ctr": "driver",
    "nvidia-container-toolkit-ctr": "toolkit",
    "nvidia-device-plugin": "plugin",
    "nvidia-device-plugin-ctr": "plugin",
    "nvidia-operator-validator": "validator",
    "gpu-feature-discovery": "gfd",
    "gpu-feature-discovery-ctr": "gfd",
    "mps-control-daemon-ctr": "mps",
    "nvidia-mig-manager": "mig-manager",
    "nvidia-dcgm-exporter": "dcgm-exporter",
    "nvidia-dcgm-ctr": "dcgm",
}
_RESOURCE_OF_REFERENCE = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "configmaps"),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "secrets"),
}
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("StartError", "ContainerCannotRun")  # containerd's word, and Docker's


def component_of(spec: Object) -> str | None:
    """Which part of the GPU stack a pod spec runs. Releases can have any name; their containers can't."""
    for container in spec.get("containers", ()):
        if container["name"] in _COMPONENT_OF_CONTAINER:
            return _COMPONENT_OF_CONTAINER[container["name"]]
    for container in spec.get("containers", ()):
        command = " ".join(container.get("command", ()))
        repository = container.get("image", "").rpartition("/")[2].partition(":")[0]
        if repository.startswith("node-feature-discovery") and "nfd-worker" in (command or "nfd-worker"):
            return "nfd-worker"
        if repository == "k8s-device-plugin" and "nvidia" in container["image"]:
            return "plugin"
    return None


def is_operand(spec: Object) -> bool:
    """The operator places everything that it runs on a node through a deploy label."""
    return any(name.startswith(label.DEPLOY) for name in spec.get("nodeSelector", ()))


@dataclass(frozen=True)
class Container:
    name: str
    image: str = ""
    init: bool = False
    ready: bool = False
    restarts: int = 0
    waiting: str = ""  # the reason, such as CrashLoopBackOff
    message: str = ""
    exit_code: int | None = None  # of this run or, while it waits to restart, the one before
    started: bool = False  # the runtime has made a container, so the image is on the node
    previous_exit_code: int | None = None
    id: str = ""  # the runtime's


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str = ""
    node: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    phase: str = "Running"
    reason: str = ""
    message: str = ""
    ready: bool = False
    created: str = ""
    started: str = ""  # on its node
    deleted: str = ""  # when its grace period ends
    owner_kind: str = ""
    owner_name: str = ""
    mirror: bool = False
    host_uid: str = ""  # as its node knows it: a static pod has another than its mirror
    empty_dirs: tuple[str, ...] = ()
    gpus: dict[str, int] = field(default_factory=dict)
    visible_devices: str = ""  # NVIDIA_VISIBLE_DEVICES, where the spec sets it
    runtime_class: str = ""
    priority_class: str = ""
    component: str | None = None
    operand: bool = False
    containers: tuple[Container, ...] = ()
    changed: str = ""  # when it was scheduled or its readiness changed, whichever came last
    unschedulable: str = ""  # the scheduler's reason
    host_users: bool = True
    runs_once: bool = False  # its containers aren't restarted once they have succeeded
    index_failures: int = 0  # of its index in an indexed Job

    @classmethod
    def parse(cls, raw: Object) -> Pod:
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        owner: Object = next((o for o in metadata.get("ownerReferences", ()) if o.get("controller")), {})
        conditions = {c["type"]: c for c in status.get("conditions") or () if c["type"] in ("Ready", "PodScheduled")}
        failures = metadata.get("annotations", {}).get("batch.kubernetes.io/job-index-failure-count", "")
        kept = not owner and _is_kept_driver(raw)
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata.get("uid", ""),
            node=spec.get("nodeName", ""),
            labels=metadata.get("labels", {}),
            phase=status.get("phase", "Pending"),
            reason=status.get("reason", ""),
            message=status.get("message", ""),
            ready=is_ready(status),
            created=metadata.get("creationTimestamp", ""),
            started=status.get("startTime", ""),
            deleted=metadata.get("deletionTimestamp", ""),
            owner_kind=owner.get("kind", ""),
            owner_name=owner.get("name", ""),
            mirror="kubernetes.io/config.mirror" in metadata.get("annotations", ()),
            host_uid=metadata.get("annotations", {}).get("kubernetes.io/config.mirror") or metadata.get("uid", ""),
            empty_dirs=tuple(volume["name"] for volume in spec.get("volumes", ()) if "emptyDir" in volume),
            gpus=_requested_gpus(spec),
            visible_devices=environment(spec).get("NVIDIA_VISIBLE_DEVICES", ""),
            runtime_class=spec.get("runtimeClassName", ""),
            priority_class=spec.get("priorityClassName", ""),
            component=component_of(spec) if kept or owner.get("kind") == "DaemonSet" else None,
            operand=kept or (owner.get("kind") == "DaemonSet" and is_operand(spec)),
            containers=(*_containers(spec, status, init=True), *_containers(spec, status, init=False)),
            changed=max((c.get("lastTransitionTime") or "" for c in conditions.values()), default=""),
            unschedulable=conditions.get("PodScheduled", {}).get("message", ""),
            host_users=spec.get("hostUsers", True),
            runs_once=spec.get("restartPolicy", "Always") != "Always",
            index_failures=int(failures) if failures.isdecimal() else 0,
        )

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def serving(self) -> bool:
        return self.ready and not self.deleted

    @property
    def orphaned(self) -> bool:
        """A driver pod that has outlived its DaemonSet. Until it ends, it keeps its successor off the node."""
        return self.operand and not self.owner_kind

    @property
    def restarts(self) -> int:
        return max((container.restarts for container in self.containers), default=0)


def _is_kept_driver(raw: Object) -> bool:
    runs = raw.get("status", {}).get("phase") not in ("Succeeded", "Failed")
    return runs and is_operand(raw["spec"]) and component_of(raw["spec"]) == "driver"


def environment(spec: Object) -> dict[str, str]:
    return {v["name"]: v["value"] for c in spec.get("containers", ()) for v in c.get("env") or () if "value" in v}


def _requested_gpus(spec: Object) -> dict[str, int]:
    def limits(container: Object) -> Counter[str]:
        return Counter(nvidia_resources(container.get("resources", {}).get("limits")))

    total: Counter[str] = sum(map(limits, spec.get("containers", ())), Counter())
    for container in spec.get("initContainers", ()):
        total |= limits(container)
    return dict(total)


def _containers(spec: Object, status: Object, init: bool) -> Iterable[Container]:
    statuses = {s["name"]: s for s in status.get("initContainerStatuses" if init else "containerStatuses", ())}
    for container in spec.get("initContainers" if init else "containers", ()):
        seen = statuses.get(container["name"], {})
        waiting = seen.get("state", {}).get("waiting", {})
        ended = seen.get("state", {}).get("terminated") or (waiting and seen.get("lastState", {}).get("terminated"))
        ended = ended or {}
        # A back-off's message gives only the delay, and a container that couldn't start has no log to tell why.
        not_started = waiting.get("reason") == "CrashLoopBackOff" and ended.get("reason") in _START_FAILURES
        yield Container(
            name=container["name"],
            image=container.get("image", ""),
            init=init,
            ready=seen.get("ready", False),
            restarts=seen.get("restartCount", 0),
            waiting=waiting.get("reason", ""),
            message=(ended if not_started else waiting).get("message") or ended.get("message", ""),
            exit_code=ended.get("exitCode"),
            started=bool(seen.get("containerID") or seen.get("imageID")),
            id=seen.get("containerID", "").rpartition("/")[2],
            previous_exit_code=seen.get("lastState", {}).get("terminated", {}).get("exitCode"),
        )


def free_resources(allocatable: Mapping[str, int], pods: Iterable[Pod]) -> dict[str, int]:
    used: Counter[str] = sum((Counter(pod.gpus) for pod in pods if not pod.finished), Counter())
    return dict(Counter(allocatable) - used)


@dataclass(frozen=True)
class DaemonSet:
    raw: Object = field(repr=False)

    @property
    def name(self) -> str:
        return self.raw["metadata"]["name"]

    @property
    def namespace(self) -> str:
        return self.raw["metadata"]["namespace"]

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def full_title(self) -> str:
        return f"DaemonSet {self.title}"

    @property
    def pod_spec(self) -> Object:
        return self.raw["spec"]["template"]["spec"]

    @property
    def component(self) -> str | None:
        return component_of(self.pod_spec)

    @property
    def operand(self) -> bool:
        owners = self.raw["metadata"].get("ownerReferences", ())
        return any(owner["kind"] in ("ClusterPolicy", "NVIDIADriver") for owner in owners)

    @property
    def group(self) -> str:
        """The NVIDIADriver that made it. Empty for one of the ClusterPolicy's."""
        owners = self.raw["metadata"].get("ownerReferences", ())
        return next((owner["name"] for owner in owners if owner["kind"] == "NVIDIADriver"), "")

    @property
    def pull_secrets(self) -> list[str]:
        return [secret["name"] for secret in self.pod_spec.get("imagePullSecrets") or ()]

    @property
    def standalone(self) -> bool:
        return not self.operand and self.component in ("plugin", "gfd", "mps")

    @property
    def release(self) -> tuple[str, str] | None:
        return release_of(self.raw)

    @property
    def chart(self) -> str:
        """The name and version of the chart that rendered it, if one did."""
        return self.raw["metadata"].get("labels", {}).get("helm.sh/chart", "")

    @property
    def instance(self) -> tuple[str, str] | None:
        """As `release`, also where the chart was only rendered."""
        name = self.raw["metadata"].get("labels", {}).get("app.kubernetes.io/instance")
        return self.release or ((self.namespace, name) if name and self.chart else None)

    @property
    def images(self) -> list[str]:
        return [c["image"] for c in (*self.pod_spec.get("initContainers", ()), *self.pod_spec["containers"])]

    @property
    def needs(self) -> set[tuple[str, str]]:
        """The ConfigMaps and Secrets without which its pods don't start, as resource and name."""
        spec = self.pod_spec
        containers = (*spec.get("initContainers", ()), *spec["containers"])
        sources = [
            *spec.get("volumes", ()),
            *(source for container in containers for source in container.get("envFrom", ())),
            *(variable.get("valueFrom", {}) for container in containers for variable in container.get("env", ())),
        ]
        return {
            (_RESOURCE_OF_REFERENCE[key], reference.get("name") or reference["secretName"])
            for source in sources
            for key, reference in source.items()
            if key in _RESOURCE_OF_REFERENCE and not reference.get("optional")
        }

    @property
    def observed(self) -> bool:
        return self.raw.get("status", {}).get("observedGeneration", 0) >= self.raw["metadata"].get("generation", 0)

    def owns(self, pod: Pod) -> bool:
        return (pod.owner_kind, pod.namespace, pod.owner_name) == ("DaemonSet", self.namespace, self.name)


def release_of(raw: Object) -> tuple[str, str] | None:
    """The namespace and name of the Helm release that made an object."""
    annotations = raw["metadata"].get("annotations", {})
    name = annotations.get("meta.helm.sh/release-name")
    return (annotations.get("meta.helm.sh/release-namespace", ""), name) if name else None


@dataclass(frozen=True)
class Budget:
    namespace: str
    name: str
    selector: Object | None
    allowed: int
    evicts_unhealthy: bool = False

    @classmethod
    def parse(cls, raw: Object) -> Budget:
        return cls(
            namespace=raw["metadata"]["namespace"],
            name=raw["metadata"]["name"],
            selector=raw["spec"].get("selector"),
            allowed=raw.get("status", {}).get("disruptionsAllowed", 0),
            evicts_unhealthy=raw["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        )
