# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reasons outside the package database not to change this host now."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Sequence

from ..dpkg import Package
from ..driver import library_version
from ..kernel import read_kernel
from ..processes import KEEP_OFF, is_workload, read_gpu_users
from ..runtime import Runtime
from ..runtime.model import HOST
from ..system import MIB, System
from ..versions import same_version
from .journal import boot_id
from .problems import Problem

_RESERVE = 64 * MIB


def identity_problems(system: System, expected: str | None) -> list[Problem]:
    if not expected or expected == boot_id(system):
        return []
    evidence = [f"expected boot ID {expected}", f"found {boot_id(system)}"]
    fix = "Check that the inventory's address is this Node's. If the host has just rebooted, run again."
    return [Problem("boot-id-mismatch", "This host is not the one that was drained.", evidence, fix)]


def drain_problems(system: System, allow_host_processes: bool) -> list[Problem]:
    """Work that the reboot would end. NVIDIA's daemons, in a pod or not, lose nothing by it."""
    users = read_gpu_users(system)
    outside = (
        [] if allow_host_processes else [f"{p.name} (PID {p.pid})" for p in users.processes if is_workload(p.name)]
    )
    in_pods = [
        f"{process.name} (PID {process.pid}) in " + (f"the pod {pod.namespace}/{pod.name}" if pod.name else "a pod")
        for pod in users.pods
        for process in pod.processes
        if is_workload(process.name)
    ]
    if not (outside or in_pods):
        return []
    fixes = [f"Drain the node. {KEEP_OFF}"] if in_pods else []
    if outside:
        fixes.append("Stop those outside Kubernetes, or allow the reboot to end them with allow_host_processes.")
    return [Problem("gpu-in-use", "Processes hold a GPU open.", outside + in_pods, " ".join(fixes))]


def next_boot_problems(system: System, packages: Sequence[Package]) -> list[Problem]:
    """Why a driver that stays on the host wouldn't come back from a reboot."""
    library, kernel = library_version(system), read_kernel(system, packages)
    module = kernel.next_module_version or library
    if not (library and module and kernel.next) or (kernel.next_has_module and same_version(module, library)):
        return []
    summary = "The host has to reboot, and its driver would not come back."
    has = f"module {module}" if kernel.next_has_module else "no NVIDIA module"
    evidence = [f"kernel {kernel.next}, which boots next, has {has}", f"the library is {library}"]
    fix = (
        f"Install linux-headers-{kernel.next} and run `dkms autoinstall -k {kernel.next}`, "
        "or install that kernel's linux-modules-nvidia package."
    )
    return [Problem("next-boot-no-driver", summary, evidence, fix)]


def runtime_problems(runtime: Runtime) -> list[Problem]:
    defaults = [(runtime.default_handler, runtime.handlers)]
    if runtime.docker:
        defaults.append((runtime.docker.default, runtime.docker.handlers))
    evidence = [
        f"{handler.file}: the default runtime {handler.name} is {handler.binary}"
        for default, handlers in defaults
        for handler in handlers
        if handler.name == default and handler.owner == HOST
    ]
    if not evidence:
        return []
    summary = "The default container runtime is part of the toolkit. Without it no container would start."
    fix = "Reset it first with gpuops.nvidia.container_runtime, as the role host_driver_purge does."
    return [Problem("runtime-default-nvidia", summary, evidence, fix)]


def space_problems(system: System, folder: str, needed: int, purpose: str) -> list[Problem]:
    while not system.exists(folder):
        folder = os.path.dirname(folder)
    usage = os.statvfs(system.path(folder))
    free = usage.f_bavail * usage.f_frsize
    if free >= needed:
        return []
    evidence = [f"{folder} has {free // MIB} MiB free", f"{-(-needed // MIB)} MiB are needed"]
    return [Problem("disk-space", f"There is too little room for {purpose}.", evidence, f"Free space in {folder}.")]


def data_space_problems(system: System, folder: str, size: int, purpose: str) -> list[Problem]:
    return space_problems(system, folder, size + _RESERVE, purpose)


def initramfs_space_problems(system: System) -> list[Problem]:
    """A new image is written beside the old one."""
    sizes = [found.st_size for found in map(system.stat, system.glob("/boot/initrd.img-*")) if found]
    return space_problems(system, "/boot", max(sizes) * 5 // 4, "a new initramfs") if sizes else []


@dataclass(frozen=True)
class Preconditions:
    boot_id: str | None = None
    drained: bool = True
    runtime_reset: bool = True
    allow_host_processes: bool = False
