# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How a container gets its GPUs: by CDI names from the plugin, or from NVIDIA's runtime by NVIDIA_VISIBLE_DEVICES."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from ...module_utils._host.runtime.model import Runtime
from ..kube.api import Object
from ..kube.values import env_of, lookup
from ..model.workloads import Pod

AS_DEFAULT = "NVIDIA_RUNTIME_SET_AS_DEFAULT"
AS_DEFAULT_ALIASES = ("CONTAINERD_SET_AS_DEFAULT", "DOCKER_SET_AS_DEFAULT")  # the toolkit reads them after it
RUNTIME_MODE = "NVIDIA_CONTAINER_RUNTIME_MODE"
LIST_STRATEGY = "DEVICE_LIST_STRATEGY"

_NATIVE_CDI = (25, 10)  # before this release of the operator, NVIDIA's runtime resolved CDI names itself
_TRUE = ("1", "t", "true")
_IMAGES_WITH_ALL_GPUS = ("dcgm-exporter", "dcgm")  # the variable is in the image, where the API server doesn't show it


@dataclass(frozen=True)
class Injection:
    by_cdi: bool  # the plugin answers with CDI names alone
    by_default: bool  # pods without a RuntimeClass go through NVIDIA's runtime
    any_device: bool  # that runtime takes an index, a UUID or `none`, and not only `all`

    @classmethod
    def of_operator(cls, values: Object, version: str) -> Injection:
        """From the operator's effective values, or a ClusterPolicy's spec."""
        native = bool(lookup(values, "cdi.enabled")) and not () < _numbers(version) < _NATIVE_CDI
        controller = {AS_DEFAULT: "false", RUNTIME_MODE: "cdi"} if native else {}
        toolkit = controller | env_of(values, "toolkit.env")
        stated = (toolkit[name] for name in (AS_DEFAULT, *AS_DEFAULT_ALIASES) if toolkit.get(name))
        strategy = env_of(values, "devicePlugin.env").get(LIST_STRATEGY)
        return cls(
            by_cdi=is_cdi_only(strategy) if strategy else native,
            by_default=next(stated, "true").lower() in _TRUE,
            any_device=toolkit.get(RUNTIME_MODE) != "cdi",
        )

    @classmethod
    def of_host(cls, runtime: Runtime) -> Injection | None:
        """From the facts on a host's runtime. None: the host has no toolkit of its own."""
        hooked = any(hook.owner == "host" for hook in runtime.hooks or ())
        if not hooked and not any(handler.owner == "host" for handler in runtime.handlers or ()):
            return None
        # Whatever its plugin answers with, the pods that request a GPU get one today.
        return cls(by_cdi=True, by_default=hooked or bool(runtime.default_is_nvidia), any_device=True)

    def serves(self, pod: Pod, nvidia_classes: Collection[str]) -> bool:
        """Whether the pod starts with the GPUs that it asks for."""
        reached = pod.runtime_class in nvidia_classes if pod.runtime_class else self.by_default
        if pod.gpus:
            return self.by_cdi or (reached and self.any_device)
        devices = visible_devices(pod)
        if devices in ("", "void") or (devices == "none" and not reached):
            return True
        return reached and (devices == "all" or self.any_device)


def visible_devices(pod: Pod) -> str:
    """The pod's NVIDIA_VISIBLE_DEVICES, as far as it can be known."""
    names = (container.image.partition("@")[0].rpartition("/")[2].partition(":")[0] for container in pod.containers)
    return pod.visible_devices or ("all" if any(name in _IMAGES_WITH_ALL_GPUS for name in names) else "")


def is_cdi_only(strategy: str) -> bool:
    return all(part.strip().startswith("cdi-") for part in strategy.split(","))


def has_cdi(runtime: str) -> bool:
    """Whether a runtime, as a Node names it, can take CDI names."""
    name, _, version = runtime.partition("://")
    return name != "docker" and not (name == "containerd" and () < _numbers(version) < (1, 7))


def rewrites_config(runtime: str) -> bool:
    """Whether it is that of k3s or RKE2, which write their config anew over the toolkit's."""
    return "-k3s" in runtime


def keeps_cdi_off(runtime: str) -> bool:
    """containerd 1 has CDI off, unless the toolkit's config lasts."""
    return rewrites_config(runtime) and _numbers(runtime) < (2,)


def _numbers(version: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else ()
