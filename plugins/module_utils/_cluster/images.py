# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The images that the operator will need on a node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from . import labels as label
from .api import Object
from .selectors import selects
from .values import lookup
from .workloads import DaemonSet

_FOR_CONTAINER_WORKLOADS = ("toolkit", "plugin", "validator", "gfd", "mps", "dcgm", "dcgm-exporter")


def driver_spec(policy: Object, drivers: Iterable[Object], labels: Mapping[str, str]) -> Object | None:
    """The ClusterPolicy's driver, or that of the NVIDIADriver which selects a node with these labels."""
    if not lookup(policy, "spec.driver.enabled", True):
        return None
    if not lookup(policy, "spec.driver.useNvidiaDriverCRD", False):
        return policy["spec"]["driver"]
    matching = [d["spec"] for d in drivers if selects({"matchLabels": d["spec"].get("nodeSelector")}, labels)]
    return min(matching, key=lambda spec: not spec.get("nodeSelector"), default=None)


def driver_image(spec: Object, labels: Mapping[str, str], kernel: str) -> str:
    name, version = f"{spec['repository']}/{spec['image']}", str(spec["version"])
    if version.startswith("sha256:"):
        return f"{name}@{version}"
    system = labels[label.OS_ID] + labels[label.OS_VERSION]
    return f"{name}:{version}-{kernel}-{system}" if spec.get("usePrecompiled") else f"{name}:{version}-{system}"


def operand_images(daemonsets: Iterable[DaemonSet], labels: Mapping[str, str], with_mig: bool) -> list[str]:
    """Without the driver's own: the one in its DaemonSet may be for another node's system."""
    images: set[str] = set()
    for daemonset in daemonsets:
        selector = {
            k: v for k, v in daemonset.pod_spec.get("nodeSelector", {}).items() if not k.startswith(label.DEPLOY)
        }
        if not daemonset.operand or not selects({"matchLabels": selector}, labels):
            continue
        if daemonset.component == "driver":
            images.update(container["image"] for container in daemonset.pod_spec.get("initContainers", ()))
        elif daemonset.component in _FOR_CONTAINER_WORKLOADS or (with_mig and daemonset.component == "mig-manager"):
            images.update(daemonset.images)
    return sorted(images)


def has_licence(spec: Object) -> bool:
    """Whether a driver's settings name a vGPU licence, under any release's name for that."""
    return any((spec.get("licensingConfig") or {}).get(key) for key in ("secretName", "configMapName", "name"))
