# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a node must offer, from its GPUs and its plugin's config."""

from __future__ import annotations

from collections.abc import Mapping

from ..model.hosts import Host
from ..model.lookup import own_gpus
from ..model.node import Node, gpu_resources
from ..model.sharing import Sharing, devices_of


def due_resources(host: Host, node: Node, sharing: Sharing | None) -> dict[str, int] | None:
    """None if the host's facts or the plugin's settings don't tell."""
    gpus = own_gpus(host)
    hidden_slices = not any(gpu.mig_devices for gpu in gpus) and (
        node.sliced or any(gpu.mig_mode == "enabled" for gpu in gpus)
    )
    offered = sharing.offered(devices_of(gpus), node) if sharing and not hidden_slices else None
    return with_gpus(node.capacity, offered) if offered else None


def with_gpus(resources: Mapping[str, int] | None, gpus: Mapping[str, int]) -> dict[str, int]:
    """These GPUs, and the resources that other plugins offer under NVIDIA's domain."""
    others = (resources or {}).items() - gpu_resources(resources or {}).items()
    return dict(sorted({*others, *gpus.items()}))
