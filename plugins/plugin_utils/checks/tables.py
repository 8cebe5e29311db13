# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What is known about GPU generations and about driver and operator releases."""

from __future__ import annotations

import re
from dataclasses import dataclass

OPEN = "open"
PROPRIETARY = "proprietary"

STOCK_REPOSITORY = "nvcr.io/nvidia"
STOCK_IMAGES = {"ubuntu": ("22.04", "24.04", "26.04")}  # of the systems that use apt
OLDEST_TOOLKIT = "1.7.0"  # that the device plugin works with


@dataclass(frozen=True)
class Generation:
    name: str
    device_ids: tuple[tuple[int, int], ...]  # ranges of PCI device IDs, both ends included
    first_branch: int = 0
    last_branch: int | None = None
    only_module: str | None = None


# The first match wins. A generation's first branch is that of its first GPU; later models may need a later one.
GENERATIONS = (
    Generation("Kepler", ((0x0FC0, 0x103F), (0x1180, 0x11FF), (0x1280, 0x12BF)), 0, 470, PROPRIETARY),
    Generation("Maxwell", ((0x1340, 0x143F), (0x1600, 0x17FF)), 0, 580, PROPRIETARY),
    Generation("Pascal", ((0x15F0, 0x15FF), (0x1B00, 0x1D7F)), 0, 580, PROPRIETARY),
    Generation("Volta", ((0x1D80, 0x1DFF),), 0, 580, PROPRIETARY),
    Generation("Turing", ((0x1E00, 0x1FFF), (0x2180, 0x21FF)), 410),
    Generation("Ampere", ((0x2080, 0x20FF), (0x2200, 0x22FF), (0x2400, 0x25FF)), 450),
    Generation("Grace Hopper", ((0x2342, 0x2348),), 535, None, OPEN),
    Generation("Hopper", ((0x2300, 0x237F),), 520),
    Generation("Ada", ((0x2680, 0x28FF),), 520),
    Generation("Blackwell", ((0x2900, 0x2FFF),), 570, None, OPEN),
    Generation("Blackwell Ultra", ((0x3180, 0x31FF),), 580, None, OPEN),
)

# NVML hangs on a node with both MIG slices and whole GPUs. True: NVIDIA lists the version. False: only users report it.
MIXED_MIG_HANG = {"570.124.06": True, "570.133.20": True, "570.148.08": True, "570.158.01": True, "575.57.08": False}
MIXED_MIG_FIXED_IN = "570.172.08"

# An image of this version has been published with a Fabric Manager of another.
FABRIC_MISMATCHED_IMAGES = ("580.126.09",)

# The last of each major release. An upgrade may skip none.
OPERATOR_RELEASES = ("v23.6.2", "v23.9.2", "v24.3.0", "v24.6.2", "v24.9.2", "v25.3.4", "v25.10.1", "v26.3.3", "v26.7.0")

_RDMA_LEAK = ("gives GPU pods all of the node's RDMA devices", "v26.3.3")
# Operator release: its fault, and the release that mends it.
FAULTY_OPERATORS = {
    "v25.3.3": ("overrides some of the environment variables that you set", "v25.3.4"),
    "v25.10.0": ("drops containerd's imports, and fails on CRI-O with Init:CreateContainerError", "v25.10.1"),
    "v26.3.0": _RDMA_LEAK,
    "v26.3.1": _RDMA_LEAK,
    "v26.3.2": _RDMA_LEAK,
}


def generation_of(device_id: str | None) -> Generation | None:
    if not re.fullmatch(r"(0x)?[0-9a-fA-F]{4}", device_id or ""):
        return None
    number = int(device_id or "", 16)
    return next((g for g in GENERATIONS if any(low <= number <= high for low, high in g.device_ids)), None)


def branch_of(version: str) -> int | None:
    """Of a version or a bare branch. An image digest has none."""
    found = re.match(r"(\d{3,4})(?:[.-]|$)", version)
    return int(found[1]) if found else None
