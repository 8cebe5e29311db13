# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Who holds NVIDIA's devices open: processes of the host, and pods."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field

from .system import HostError, System

KEEP_OFF = (
    "Keep a DaemonSet's pod off the node until the node is done, with a node selector or affinity that leaves the node "
    "out. For a static pod, move its manifest out of the kubelet's folder."
)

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
_OWN_PODS = ("nvidia-device-p", "gpu-feature-dis", "nvidia-mig-", "mps-control-dae", "nvidia-cuda-mps")
_DEVICE = re.compile(
    r"/dev/nvidia(\d+|ctl|-uvm(-tools)?|-modeset|-nvswitch\w*|-nvlink|-fs\d+|-caps[\w-]*/[\w-]+)( \(deleted\))?$"
)
_CGROUP_UID = re.compile(r"pod([0-9a-f_-]{32,36})")
_POD_LOGS = "/var/log/pods"
_SANDBOX_KEYS = ("uid", "namespace", "name")
_MAX_ANCESTORS = 64


@dataclass(frozen=True)
class Process:
    pid: int
    name: str  # never the command line, which can hold secrets


@dataclass(frozen=True)
class GpuPod:
    """What the host doesn't tell of a pod is empty."""

    uid: str
    namespace: str
    name: str
    processes: list[Process]


@dataclass(frozen=True)
class GpuUsers:
    processes: list[Process] = field(default_factory=list)  # outside Kubernetes, without NVIDIA's daemons
    pods: list[GpuPod] = field(default_factory=list)  # all: any of them keeps the module from unloading


def is_workload(name: str) -> bool:
    """Whether a pod's process of this name is someone's work, and not one of NVIDIA's daemons."""
    return not name.startswith((*_OWN_DAEMONS, *_OWN_PODS))


def read_gpu_users(system: System) -> GpuUsers:
    outside = []
    pods: dict[tuple[str, str, str], list[Process]] = {}
    for pid in sorted(int(name) for name in system.listdir("/proc") if name.isdecimal()):
        files = (system.readlink(f"/proc/{pid}/fd/{number}") or "" for number in system.listdir(f"/proc/{pid}/fd"))
        name = system.read_value(f"/proc/{pid}/comm") if any(map(_DEVICE.search, files)) else None
        if not name:
            continue
        answers = filter(None, (_pod_by_cgroup(system, pid), _pod_by_shim(system, pid)))
        pod = max(answers, key=lambda answer: sum(map(bool, answer)), default=None)
        if pod:
            pods.setdefault(pod, []).append(Process(pid, name))
        elif not name.startswith(_OWN_DAEMONS):
            outside.append(Process(pid, name))
    return GpuUsers(outside, [GpuPod(*pod, processes) for pod, processes in pods.items()])


def _pod_by_cgroup(system: System, pid: int) -> tuple[str, str, str] | None:
    """The uid, namespace and name. Under any runtime, the kubelet names a pod's log folder after all three."""
    cgroup = system.read_value(f"/proc/{pid}/cgroup") or ""
    if "kubepods" not in cgroup:
        return None
    found = _CGROUP_UID.search(cgroup)
    uid = found[1].replace("_", "-") if found else ""
    folders = (folder.split("_") for folder in system.listdir(_POD_LOGS))
    namespace, name = next((parts[:2] for parts in folders if parts[2:] == [uid]), ("", ""))
    return uid, namespace, name


def _pod_by_shim(system: System, pid: int) -> tuple[str, str, str] | None:
    """The same where the kubelet makes no cgroups. containerd's shim runs in the folder of the pod's sandbox."""
    shim = _shim_of(system, pid)
    if shim is None:
        return None
    try:
        notes = json.loads(system.read_text(f"/proc/{shim}/cwd/config.json") or "")["annotations"]
        uid, namespace, name = (str(notes.get(f"io.kubernetes.cri.sandbox-{key}", "")) for key in _SANDBOX_KEYS)
    except (HostError, ValueError, LookupError, TypeError, AttributeError):  # the pod may be ending
        return "", "", ""
    return uid, namespace, name


def _shim_of(system: System, pid: int) -> int | None:
    for _generation in range(_MAX_ANCESTORS):
        parent = re.search(r"^PPid:\s*(\d+)", system.read_value(f"/proc/{pid}/status") or "", re.M)
        if not parent:
            break
        pid = int(parent[1])
        if "\0-namespace\0k8s.io\0" in (system.read_value(f"/proc/{pid}/cmdline") or ""):
            return pid
    return None
