# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Small questions that many rules ask of facts, values and Nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ...module_utils._host.gpus import Gpu
from ..kube.api import Object
from .hosts import Host
from .node import Node, gpu_resources


def dig(data: Any, path: str, otherwise: Any = None) -> Any:
    """The value at a dotted path. Null counts as absent."""
    for key in path.split("."):
        data = data.get(key) if isinstance(data, Mapping) else None
    return otherwise if data is None else data


def name_of(host: Host) -> str:
    return host.node or host.name


def names(given: Iterable[str]) -> tuple[str, ...]:
    """Splits each entry: people list names with commas, spaces or line breaks."""
    return tuple(name for entry in given for name in entry.replace(",", " ").split())


def some(entries: Iterable[str], limit: int = 5) -> str:
    listed = list(entries)
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")


def taint_text(taint: Object) -> str:
    return f"{taint['key']}{'=' + taint['value'] if taint.get('value') else ''}:{taint['effect']}"


def gpu_text(gpu: Gpu) -> str:
    return f"{gpu.address or 'integrated'} {gpu.name or gpu.device_id or ''}".strip()


def gpu_identity(gpu: Gpu) -> str:
    return ", ".join(filter(None, (gpu_text(gpu), gpu.uuid, gpu.serial and f"serial {gpu.serial}")))


def own_gpus(host: Host) -> list[Gpu]:
    """Without those that are passed through to virtual machines."""
    return [gpu for gpu in host.facts.gpus if not (gpu.driver or "").startswith(("vfio", "pci-stub"))]


def has_nvswitch(host: Host) -> bool:
    return bool(host.facts.nvswitch or host.facts.nvlink5)


def mixes_mig(host: Host | None, node: Node | None = None) -> bool:
    """Whether the machine has both MIG slices and whole GPUs."""
    sliced = {bool(gpu.mig_devices) or gpu.mig_mode == "enabled" for gpu in own_gpus(host)} if host else ()
    offered = {name.startswith("nvidia.com/mig-") for name in gpu_resources(node.capacity)} if node else ()
    return len(sliced) == 2 or len(offered) == 2


def gpus_short(host: Host, node: Node, resources: Mapping[str, int]) -> int:
    """How many GPUs on the bus these resources certainly leave out."""
    gpus = own_gpus(host)
    offered = sum(gpu_resources(resources).values())
    if any(gpu.mig_mode == "enabled" for gpu in gpus):
        gpus = [gpu for gpu in gpus if gpu.mig_mode != "enabled" or gpu.mig_devices]
    else:
        replicas = node.labels.get("nvidia.com/gpu.replicas", "")
        if replicas.isdecimal() and int(replicas) and offered % int(replicas) == 0:
            offered //= int(replicas)
    return max(len(gpus) - offered, 0)
