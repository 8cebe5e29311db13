# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Processes that use a GPU outside Kubernetes, which a drain would not move."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .system import System

# The kernel cuts names to 15 characters.
_OWN_DAEMONS = (
    "nvidia-persiste",
    "nv-fabricmanage",
    "nv-hostengine",
    "nvidia-imex",
    "nvidia-gridd",
    "nvidia-powerd",
    "nvidia-topology",
    "nvidia-smi",
    "nvlsm",
    "nvsm",
    "dcgm-exporter",
)
_GPU_DEVICE = re.compile(r"/dev/nvidia(\d+|-uvm)$")
_MAX_ANCESTORS = 64


@dataclass(frozen=True)
class Process:
    pid: int
    name: str


def read_gpu_processes(system: System, with_pods: bool = False) -> list[Process]:
    """Only the name is kept: a command line can hold secrets."""
    processes = []
    for pid in sorted(int(name) for name in system.listdir("/proc") if name.isdecimal()):
        descriptors = system.listdir(f"/proc/{pid}/fd")
        if not descriptors or (not with_pods and "kubepods" in (system.read_value(f"/proc/{pid}/cgroup") or "")):
            continue
        if any(_GPU_DEVICE.search(system.readlink(f"/proc/{pid}/fd/{number}") or "") for number in descriptors):
            name = system.read_value(f"/proc/{pid}/comm")
            if name and not name.startswith(_OWN_DAEMONS) and (with_pods or not _under_kubernetes_shim(system, pid)):
                processes.append(Process(pid, name))
    return processes


def _under_kubernetes_shim(system: System, pid: int) -> bool:
    """Finds pods also where the kubelet has no cgroup of the usual name."""
    for _generation in range(_MAX_ANCESTORS):
        parent = re.search(r"^PPid:\s*(\d+)", system.read_value(f"/proc/{pid}/status") or "", re.M)
        if not parent:
            break
        pid = int(parent[1])
        if "\0-namespace\0k8s.io\0" in (system.read_value(f"/proc/{pid}/cmdline") or ""):
            return True
    return False
