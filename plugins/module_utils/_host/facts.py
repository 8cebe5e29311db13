# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""All readers together: the `nvidia_driver` fact."""

from __future__ import annotations

import dataclasses
import threading
from typing import Any, Callable, Sequence, TypeVar

from . import (
    apt_config,
    apt_history,
    dkms,
    dpkg,
    driver,
    families,
    gpus,
    kernel,
    logs,
    machine,
    processes,
    smi,
    unattended,
    updates,
)
from .redaction import redact
from .runtime import Runtime, read_runtime
from .snapshot import read_snapshot_summary, snapshot_paths
from .system import System
from .turn import read_token
from .versions import same_version

T = TypeVar("T")

# These quote logs, commands and errors.
_QUOTING = ("unattended_upgrades", "fabric_manager", "kernel_log", "kernel_lines", "module_blocks", "smi", "unread")


class _Survey:
    """Runs readers so that a fault in one part of a broken host doesn't hide the others."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.unread: dict[str, str] = {}

    def read(self, part: str, fallback: Any, reader: Callable[..., T], *arguments: Any) -> T:
        try:
            return reader(self.system, *arguments)
        except Exception as error:
            self.unread[part] = str(error) or type(error).__name__
            return fallback

    def start(self, part: str, fallback: Any, reader: Callable[..., T], *arguments: Any) -> Callable[[float], T]:
        """Start a reader that a stuck GPU can block for ever. The returned function waits so many seconds for it."""
        results: list[T] = []
        thread = threading.Thread(
            target=lambda: results.append(self.read(part, fallback, reader, *arguments)), daemon=True
        )
        thread.start()

        def wait(timeout: float) -> T:
            thread.join(timeout)
            if not results:
                self.unread[part] = f"no answer within {timeout:g} seconds"
            return results[0] if results else fallback

        return wait


def gather(system: System, timeout: float = 20, count_fixes: bool = False) -> dict[str, Any]:
    survey = _Survey(system)
    loaded = survey.read("versions", driver.LoadedModule(), driver.read_loaded)
    on_bus, switches = survey.read("gpus", ([], 0), gpus.read_bus)
    # The commands run while the files are read.
    asked = survey.start("smi", (smi.Smi("failed"), []), smi.read_smi, bool(loaded.version), timeout)
    named = survey.start("gpus", on_bus, gpus.name_from_proc, on_bus)
    packages = survey.read("packages", [], dpkg.read_packages, families.is_candidate)
    events, lines = survey.read("kernel_log", ([], []), logs.read_kernel_log)

    facts = {
        **plain(survey.read("machine", machine.Machine(), machine.read_machine, packages)),
        **_driver_facts(survey, loaded, packages),
        **_package_facts(survey, packages),
        "nvswitch": switches,
        "nvlink5": bool(on_bus) and not switches and survey.read("nvlink5", False, gpus.has_nvlink5),
        "nvlink_disabled": "NvLinkDisable: 1" in (system.read_value("/proc/driver/nvidia/params") or ""),
        "fabric_manager": survey.read("fabric_manager", logs.FabricManager(), logs.read_fabric_manager),
        "kernel_log": events,
        "kernel_lines": lines,
        "runtime": survey.read("runtime", Runtime(), read_runtime),
        "snapshot": survey.read("snapshot", None, read_snapshot_summary),
        "snapshot_paths": snapshot_paths(system),
        "turn": read_token(system),
        "pending": survey.read("pending", updates.Pending(), updates.read_pending, count_fixes and system.live),
    }
    facts["smi"], listed = asked(timeout + 5)
    if facts["smi"].unanswered:
        survey.unread["health"] = f"nvidia-smi {facts['smi'].unanswered[0]} gave no answer within {timeout:g} seconds"
    facts["gpus"] = gpus.merge(named(1 if facts["smi"].status == "timeout" else timeout), listed)
    facts["platform"] = survey.read("platform", "generic", gpus.platform, packages, facts["gpus"])
    nobody = processes.GpuUsers()
    users = survey.read("gpu_processes", nobody, processes.read_gpu_users) if loaded.version else nobody
    facts["gpu_processes"], facts["gpu_pods"] = users.processes, users.pods
    found = {**plain(facts), "unread": dict(survey.unread)}
    return {**found, **redact({part: found[part] for part in _QUOTING})}


def plain(value: Any) -> Any:
    """Dataclasses and tuples as the dictionaries and lists that Ansible can return."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return value


def _driver_facts(survey: _Survey, loaded: driver.LoadedModule, packages: Sequence[dpkg.Package]) -> dict[str, Any]:
    kernels = survey.read("kernel", kernel.Kernel(), kernel.read_kernel, packages)
    on_disk = kernels.next_module_version
    if kernels.running and kernels.running != kernels.next:
        on_disk = survey.read("versions", None, kernel.on_disk_version, kernels.running, packages)
    host_library = survey.read("versions", None, driver.library_version)
    operator_library = survey.read("versions", None, driver.library_version, driver.OPERATOR_ROOT)
    library = host_library or operator_library
    methods = survey.read("install_method", [], driver.install_methods, packages, host_library)
    blind = {"packages", "install_method"} & survey.unread.keys()
    stale_module = _differ(loaded.version, on_disk)
    return {
        "install_method": "mixed" if len(methods) > 1 else next(iter(methods), "unknown" if blind else "none"),
        "install_methods": methods,
        "versions": {
            "loaded": loaded.version,
            "on_disk": on_disk,
            "library": library,
            "operator": operator_library,
            "fabric_manager": driver.package_version(packages, r"nvidia-fabric-?manager(-\d+)?"),
        },
        "mismatch": _differ(loaded.version, library),
        "module_type": loaded.type or driver.packaged_module_type(packages),
        "modules_loaded": survey.read("modules_loaded", [], driver.modules_loaded),
        "module_options": survey.read("module_options", {}, driver.module_options),
        "module_blocks": survey.read("module_options", [], driver.module_blocks),
        "kernel": kernels,
        "initramfs": survey.read("initramfs", kernel.Initramfs(), kernel.read_initramfs, kernels.next, stale_module),
        "dkms": survey.read("dkms", [], dkms.read_dkms, not loaded.version or _differ(on_disk, library)),
    }


def _package_facts(survey: _Survey, packages: Sequence[dpkg.Package]) -> dict[str, Any]:
    keys = ("name", "arch", "version", "state", "held", "auto")
    ours = [(package, families.classify(package.name)) for package in packages]
    protection = survey.read("unattended_upgrades", unattended.Protection(), _read_protection, packages)
    return {
        "packages": [
            {**{key: getattr(package, key) for key in keys}, "kind": kind}
            for package, kind in ours
            if kind and (kind != families.KERNEL or "nvidia" in package.name)
        ],
        # nvidia-docker2 and nvidia-container-runtime count their versions apart.
        "toolkit_version": driver.package_version(
            packages, "nvidia-container-toolkit", "nvidia-container-toolkit-base", r"libnvidia-container\d+"
        ),
        "dpkg_broken": [package.name for package in packages if package.broken],
        "dpkg_interrupted": dpkg.was_interrupted(survey.system),
        "unattended_upgrades": {
            **plain(protection),
            **({"uncovered": None} if {"packages", "unattended_upgrades"} & survey.unread.keys() else {}),
            "upgrades": survey.read("upgrades", [], apt_history.read_upgrades),
        },
    }


def _read_protection(system: System, packages: Sequence[dpkg.Package]) -> unattended.Protection:
    return unattended.assess(apt_config.read_config(system), packages, system.exists("/usr/bin/unattended-upgrade"))


def _differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and not same_version(one, other))
