# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a host reports, as the types that the node's own readers use."""

from __future__ import annotations

import types
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from ...module_utils._host.apt_history import Upgrade
from ...module_utils._host.dkms import DkmsEntry
from ...module_utils._host.driver import ModuleBlock
from ...module_utils._host.gpus import Gpu
from ...module_utils._host.kernel import Initramfs, Kernel
from ...module_utils._host.logs import Event, FabricManager
from ...module_utils._host.machine import Machine
from ...module_utils._host.patch.model import Patch
from ...module_utils._host.processes import GpuPod, Process
from ...module_utils._host.runtime.model import Problem, Runtime
from ...module_utils._host.smi import Smi
from ...module_utils._host.unattended import Protection
from ...module_utils._host.updates import Pending

T = TypeVar("T")


@dataclass(frozen=True)
class Versions:
    loaded: str | None = None
    on_disk: str | None = None
    library: str | None = None
    operator: str | None = None
    fabric_manager: str | None = None


@dataclass(frozen=True)
class UnattendedUpgrades(Protection):
    upgrades: tuple[Upgrade, ...] = ()


@dataclass(frozen=True)
class SnapshotSummary:
    format: int | None = None
    created: str | None = None
    driver_version: str | None = None
    size: int | None = None
    kernel_upgrades_paused: bool = False


@dataclass(frozen=True)
class Facts(Machine):
    """`ansible_facts.nvidia_driver`. It is false for a host that wasn't read."""

    read: bool = field(default=False, repr=False)
    install_method: str | None = None
    install_methods: tuple[str, ...] = ()
    versions: Versions = field(default_factory=Versions)
    mismatch: bool = False
    module_type: str | None = None
    modules_loaded: tuple[str, ...] = ()
    module_options: dict[str, Any] = field(default_factory=dict)
    module_blocks: tuple[ModuleBlock, ...] = ()
    kernel: Kernel = field(default_factory=Kernel)
    initramfs: Initramfs = field(default_factory=Initramfs)
    dkms: tuple[DkmsEntry, ...] = ()
    packages: tuple[dict[str, Any], ...] = ()  # only for the support bundle
    toolkit_version: str | None = None
    dpkg_broken: tuple[str, ...] = ()
    dpkg_interrupted: bool = False
    unattended_upgrades: UnattendedUpgrades = field(default_factory=UnattendedUpgrades)
    gpus: tuple[Gpu, ...] = ()
    nvswitch: int = 0
    nvlink5: bool = False
    nvlink_disabled: bool = False
    platform: str = "generic"
    fabric_manager: FabricManager = field(default_factory=FabricManager)
    kernel_log: tuple[Event, ...] = ()
    kernel_lines: tuple[str, ...] = ()
    smi: Smi = field(default_factory=lambda: Smi(""))
    gpu_processes: tuple[Process, ...] = ()
    gpu_pods: tuple[GpuPod, ...] = ()
    runtime: Runtime = field(default_factory=Runtime)
    snapshot: SnapshotSummary | None = None
    snapshot_paths: tuple[str, ...] = ()
    turn: str = ""
    pending: Pending = field(default_factory=Pending)
    unread: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.read

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Facts:
        return from_json(cls, {**given, "read": bool(given)})


@dataclass(frozen=True)
class Rehearsal:
    """What the operation's work would do on the host, and what stands against it."""

    problems: tuple[Problem, ...] = ()
    packages: tuple[str, ...] = ()  # that a purge removes, or a restore installs
    # Of a purge:
    runfile: str | None = None
    left_alone: tuple[str, ...] = ()
    config_changes: tuple[dict[str, Any], ...] = ()
    # Of a restore:
    exists: bool | None = None
    components: tuple[str, ...] = ()
    kernel: str | None = None  # that it makes GRUB's default
    # Of a repair:
    version: str = ""
    install: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    # Of the toolkit's installation:
    toolkit_needed: bool = False
    toolkit_offered: bool = True
    # Of a patch:
    patch: Patch = field(default_factory=Patch)
    unfinished: str = ""
    request: dict[str, Any] = field(default_factory=dict)


def from_json(kind: type[T], given: Any) -> T:
    """Builds a dataclass from what a module has returned. Null and absent keys give the default."""
    return _convert(kind, given)


def _convert(kind: Any, given: Any) -> Any:
    origin, inner = get_origin(kind), get_args(kind)
    if given is None:
        return origin() if origin in (tuple, list, dict) else None
    if origin is types.UnionType:
        return _convert(inner[0], given)
    if origin in (tuple, list):
        return origin(_convert(inner[0], entry) for entry in given)
    if isinstance(kind, type) and is_dataclass(kind):
        wanted = (member for member in _members(kind) if member[2] or given.get(member[0]) is not None)
        return kind(**{name: _convert(hint, given.get(name)) for name, hint, _required in wanted})
    return given


@cache
def _members(kind: Any) -> list[tuple[str, Any, bool]]:
    hints = get_type_hints(kind)
    return [(f.name, hints[f.name], f.default is MISSING and f.default_factory is MISSING) for f in fields(kind)]
