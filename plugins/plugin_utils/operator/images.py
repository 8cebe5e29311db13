# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The images that the operator will need on a node, named as the operator names them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..kube.api import Object
from ..kube.values import lookup
from ..model.selectors import drivers_selecting, selects
from ..model.workloads import DaemonSet
from ..state import labels as label


@dataclass(frozen=True)
class Driver:
    """The settings from which the operator makes a node's driver pod."""

    group: str  # the NVIDIADriver's name; empty for the ClusterPolicy's own driver
    spec: Object = field(repr=False)

    @property
    def pull_secrets(self) -> list[str]:
        return list(self.spec.get("imagePullSecrets") or ())


def driver_for(policy: Object, drivers: Iterable[Object], labels: Mapping[str, str]) -> Driver | None:
    """The ClusterPolicy's driver, or the NVIDIADriver that selects a node with these labels."""
    if not lookup(policy, "spec.driver.enabled", True):
        return None
    if not lookup(policy, "spec.driver.useNvidiaDriverCRD", False):
        return Driver("", policy["spec"]["driver"])
    matching = (Driver(found["metadata"]["name"], found["spec"]) for found in drivers_selecting(labels, drivers))
    return min(matching, key=lambda driver: not driver.spec.get("nodeSelector"), default=None)


def operator_version(policy: Object | None) -> str:
    """The release that made the ClusterPolicy. Empty if no chart did."""
    return lookup(policy, "metadata.labels", {}).get("app.kubernetes.io/version", "")


def with_kernel(labels: Mapping[str, str], kernel: str) -> dict[str, str]:
    """The labels once the node runs that kernel. NFD rewrites what a label's value can't hold, such as `+`."""
    return {**labels, label.KERNEL: re.sub(r"[^-A-Za-z0-9_.]", "_", kernel).strip("-_.")} if kernel else dict(labels)


def system_tag(system: str, release: str, operator: str) -> str:
    """How a driver's tag ends, such as ubuntu24.04 or rocky9. An unknown operator counts as the newest."""
    major = release.partition(".")[0]
    first_without_minor = {"rocky": (26, 3), "ol": (26, 7), "rhel": (26, 7) if major in ("7", "8", "9") else (26, 3)}
    found = re.match(r"v?(\d+)\.(\d+)", operator)
    short = system in first_without_minor and (
        not found or (int(found[1]), int(found[2])) >= first_without_minor[system]
    )
    return system + (major if short else release)


def driver_image(spec: Object, labels: Mapping[str, str], operator: str) -> str | None:
    """The image for a node with these labels. None if the settings or the labels don't tell."""
    if not all(spec.get(key) for key in ("repository", "image", "version")):
        return None
    name, version = f"{spec['repository']}/{spec['image']}", str(spec["version"])
    if version.startswith("sha256:"):
        return f"{name}@{version}"
    if "@sha256:" in version:
        return f"{name}:{version}"
    kernel = [labels.get(label.KERNEL, "")] if spec.get("usePrecompiled") else []
    if not all((labels.get(label.OS_ID), labels.get(label.OS_VERSION), *kernel)):
        return None
    return "-".join((f"{name}:{version}", *kernel, system_tag(labels[label.OS_ID], labels[label.OS_VERSION], operator)))


def tag_fits(image: str, spec: Object, labels: Mapping[str, str]) -> bool:
    """Whether a DaemonSet's driver image is of the version in the settings, and for this node's system.

    The minor release may be another node's: a ClusterPolicy has one image for all, which serves RHEL 9.4 as 9.6.
    """
    version = re.escape(str(spec.get("version") or ""))
    if "sha256:" in image:
        return bool(re.search(f"{version}$", image))
    system = re.escape(labels.get(label.OS_ID, "") + labels.get(label.OS_VERSION, "").partition(".")[0])
    kernel = f"-{re.escape(labels.get(label.KERNEL, ''))}" if spec.get("usePrecompiled") else ""
    return bool(re.search(rf":{version or '.+'}{kernel}-{system or '[a-z].*'}(\.\d+)*$", image))


def driver_container(pod_spec: Object) -> Object:
    return next(container for container in pod_spec["containers"] if container["name"] == "nvidia-driver-ctr")


def driver_daemonset(daemonsets: Iterable[DaemonSet], driver: Driver, labels: Mapping[str, str]) -> DaemonSet | None:
    """That driver's DaemonSet for the system and kernel of a node with these labels."""
    for daemonset in daemonsets:
        if daemonset.operand and daemonset.component == "driver" and daemonset.group == driver.group:
            selector = daemonset.pod_spec.get("nodeSelector", {})
            if all(labels.get(name) == value for name, value in selector.items() if name.startswith(label.NFD)):
                return daemonset
    return None


def lands_on(daemonset: DaemonSet, labels: Mapping[str, str]) -> bool:
    """Whether an operand will run on a node with these labels. The operator sets a deploy label that is missing."""
    selector = daemonset.pod_spec.get("nodeSelector", {})
    coming = {name: value for name, value in selector.items() if name.startswith(label.DEPLOY)}
    return selects({"matchLabels": selector}, {**coming, **labels})


def has_licence(spec: Object) -> bool:
    """Whether a driver's settings name a vGPU licence, under any release's name for that."""
    return any((spec.get("licensingConfig") or {}).get(key) for key in ("secretName", "configMapName", "name"))
