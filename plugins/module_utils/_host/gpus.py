# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""GPUs and switches, from the PCI bus, so that a host without a driver shows them too."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass, replace
from typing import Sequence

from . import families
from .dpkg import Package
from .health import Health
from .smi import ListedGpu, is_vgpu
from .system import HostError, System

_PCI = "/sys/bus/pci/devices"
_DISPLAY_CLASS = "0x03"
_SWITCH_CLASS = "0x0680"


@dataclass(frozen=True)
class Gpu:
    address: str | None
    device_id: str | None = None
    driver: str | None = None
    name: str | None = None
    uuid: str | None = None
    mig_mode: str | None = None
    mig_devices: tuple[str, ...] = ()
    mig_pending: str | None = None
    serial: str | None = None
    part_number: str | None = None
    vbios: str | None = None
    responds: bool | None = None
    health: Health | None = None


def addresses(system: System) -> list[str]:
    """Of all of NVIDIA's devices."""
    return [address for address in system.listdir(_PCI) if system.read_value(f"{_PCI}/{address}/vendor") == "0x10de"]


def read_bus(system: System) -> tuple[list[Gpu], int]:
    """NVIDIA's GPUs, and the number of its switches."""
    gpus, switches = [], 0
    for address in addresses(system):
        device = f"{_PCI}/{address}"
        if system.readlink(f"{device}/physfn"):
            continue  # a virtual function is part of a GPU that is listed already
        device_class = system.read_value(f"{device}/class") or ""
        switches += device_class.startswith(_SWITCH_CLASS)
        if device_class.startswith(_DISPLAY_CLASS):
            driver = (system.readlink(f"{device}/driver") or "").rpartition("/")[2]
            gpus.append(Gpu(address, system.read_value(f"{device}/device"), driver or None))
    return gpus, switches or len(system.listdir("/proc/driver/nvidia-nvswitch/devices"))


def name_from_proc(system: System, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Name and UUID from the module, which knows them also while the library is of another version."""
    named = []
    for gpu in gpus:
        text = system.read_value(f"/proc/driver/nvidia/gpus/{gpu.address}/information") or ""
        known = dict(re.findall(r"^(Model|GPU UUID):[ \t]*([^?\n]+)$", text, re.M))
        named.append(replace(gpu, name=known.get("Model"), uuid=known.get("GPU UUID")))
    return [replace(gpu, responds=_responds(system, gpu)) for gpu in named]


def _responds(system: System, gpu: Gpu) -> bool | None:
    """The other files in /sys keep what the boot found. This one asks the device, and reads all ones if it is gone."""
    vendor = b""
    with contextlib.suppress(HostError), system.open(f"{_PCI}/{gpu.address}/config") as file:
        vendor = os.read(file.fileno(), 2) if file else b""  # unbuffered: the whole space takes long
    return vendor != b"\xff\xff" if vendor else None


def merge(gpus: Sequence[Gpu], listed: Sequence[ListedGpu]) -> list[Gpu]:
    """Add what nvidia-smi says. An integrated GPU is on no PCI bus, and is known from nvidia-smi alone."""
    if not gpus:
        return [_with(Gpu(entry.address), entry) for entry in listed]
    by_key = {key: entry for entry in listed for key in (entry.address, entry.uuid) if key}
    if len(listed) == len(gpus) and not any(gpu.address in by_key or gpu.uuid in by_key for gpu in gpus):
        return [_with(gpu, entry) for gpu, entry in zip(gpus, listed)]  # both are in the order of the bus
    return [_with(gpu, by_key.get(gpu.address or "") or by_key.get(gpu.uuid or "")) for gpu in gpus]


def _with(gpu: Gpu, entry: ListedGpu | None) -> Gpu:
    if entry is None:
        return gpu
    mode = "enabled" if entry.mig_devices else entry.mig_mode
    said = {key: value for key, value in vars(entry).items() if key not in ("index", "address")}
    return replace(gpu, **{**said, "mig_mode": mode})


def has_nvlink5(system: System) -> bool:
    """From NVLink 5 on the switches are off the PCI bus, behind ConnectX bridges that their product data marks."""
    return any(
        "SW_MNG" in (system.read_value(path) or "") for path in system.glob("/sys/class/infiniband/*/device/vpd")
    )


def platform(system: System, packages: Sequence[Package], gpus: Sequence[Gpu]) -> str:
    names = {package.name for package in packages if package.installed}
    if "nvidia-l4t-core" in names or system.exists("/etc/nv_tegra_release"):
        return "jetson"
    if any(is_vgpu(gpu.name or "") for gpu in gpus) or any(families.is_vgpu_guest(name) for name in names):
        return "vgpu"
    return "dgx" if "dgx-release" in names or system.exists("/etc/dgx-release") else "generic"
