# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A Node, as far as we care."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..kube.api import Object
from ..state import labels as label
from ..state.labels import Phase
from ..state.record import NodeRecord, RecordError, decode_node_record

_SUFFIXES = {"k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_KEPT_ANNOTATIONS = ("gpuops.nvidia/", "nvidia.com/", "nfd.node.kubernetes.io/")


def nvidia_resources(quantities: Mapping[str, Any] | None) -> dict[str, int]:
    """Every `nvidia.com/*` count above zero: the kubelet keeps a zero for a resource that is long gone."""
    counts = {name: _count(str(value)) for name, value in (quantities or {}).items() if name.startswith("nvidia.com/")}
    return {name: count for name, count in sorted(counts.items()) if count}


def _count(quantity: str) -> int:
    digits = quantity.rstrip("kKMGi")
    return int(float(digits) * _SUFFIXES.get(quantity[len(digits) :], 1))


def gpu_resources(resources: Mapping[str, int]) -> dict[str, int]:
    """Without the network devices that other plugins offer under the same domain."""
    return {name: count for name, count in resources.items() if name.startswith(("nvidia.com/gpu", "nvidia.com/mig-"))}


def describe_resources(resources: Mapping[str, int] | None) -> str:
    return ", ".join(f"{name}={count}" for name, count in sorted((resources or {}).items())) or "none"


@dataclass(frozen=True)
class Node:
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    taints: tuple[Object, ...] = ()
    cordoned: bool = False
    ready: bool = True
    boot_id: str = ""
    machine_id: str = ""
    uid: str = ""
    addresses: tuple[str, ...] = ()
    runtime: str = ""  # such as containerd://1.7.24
    capacity: dict[str, int] = field(default_factory=dict)
    allocatable: dict[str, int] = field(default_factory=dict)
    kernel: str = ""  # the one that runs
    had_gpus: bool = False  # its capacity names them, if only with a count of zero

    @classmethod
    def parse(cls, raw: Object) -> Node:
        metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
        info = status.get("nodeInfo", {})
        return cls(
            name=metadata["name"],
            labels=metadata.get("labels", {}),
            annotations={k: v for k, v in metadata.get("annotations", {}).items() if k.startswith(_KEPT_ANNOTATIONS)},
            taints=tuple(spec.get("taints", ())),
            cordoned=spec.get("unschedulable", False),
            ready=is_ready(status),
            boot_id=info.get("bootID", ""),
            machine_id=info.get("machineID", ""),
            uid=raw["metadata"].get("uid", ""),
            addresses=tuple(entry["address"] for entry in status.get("addresses", ())),
            runtime=info.get("containerRuntimeVersion", ""),
            capacity=nvidia_resources(status.get("capacity")),
            allocatable=nvidia_resources(status.get("allocatable")),
            kernel=info.get("kernelVersion", ""),
            had_gpus=bool(gpu_resources(status.get("capacity") or {})),
        )

    @property
    def phase(self) -> Phase | None:
        """Raises RecordError for one that this release doesn't know."""
        try:
            return Phase(self.labels[label.PHASE]) if label.PHASE in self.labels else None
        except ValueError:
            raise RecordError(f"The Node {self.name} has the unknown phase {self.labels[label.PHASE]!r}.") from None

    @cached_property
    def record(self) -> NodeRecord | None:
        """Raises RecordError for one that this release can't read."""
        text = self.annotations.get(label.RECORD)
        return decode_node_record(text, self.name) if text else None

    @property
    def has_gpu(self) -> bool:
        marked = any(self.labels.get(name) == "true" for name in (label.GPU_PRESENT, *label.PCI_LABELS))
        return marked or bool(gpu_resources(self.capacity)) or label.PHASE in self.labels

    @property
    def fenced(self) -> bool:
        return self.labels.get(label.FENCE) == "false"

    @property
    def has_host_driver(self) -> bool:
        """As the operator sees it."""
        return self.labels.get(label.DEPLOY_DRIVER) in ("pre-installed", "false")

    @property
    def sliced(self) -> bool:
        """Under the strategy `single`, only GFD's product label shows it."""
        by_name = any(name.startswith(label.MIG_RESOURCE) for name in self.capacity)
        return by_name or "-MIG-" in self.labels.get("nvidia.com/gpu.product", "")

    @property
    def baseline(self) -> dict[str, int] | None:
        """What the node offers, if that looks healthy."""
        healthy = self.ready and gpu_resources(self.allocatable) and self.allocatable == self.capacity
        return self.allocatable if healthy else None


def is_ready(status: Object) -> bool:
    return any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions") or ())
