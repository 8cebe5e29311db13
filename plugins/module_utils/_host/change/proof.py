# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Looks at the host after its reboot, and takes nothing on trust."""

from __future__ import annotations

import time
from typing import Collection

from ..driver import library_version, modules_loaded, read_loaded
from ..families import DRIVER
from ..gpus import has_nvlink5, read_bus
from ..logs import read_fabric_manager
from ..system import HostError, System
from ..versions import same_version
from . import apt, boot, driver_files, removal
from .journal import read_journal


def prove_purged(system: System, components: Collection[str], timeout: float) -> None:
    """What had to go is gone, and a driver that stays has come back from the purge's reboot."""
    prove_absent(system, components)
    journal = read_journal(system)
    rebooted = journal.operation == "purge" and journal.reboot_owed_by and not journal.reboot_owed(system)
    if rebooted and DRIVER not in components and library_version(system):
        prove_working(system, None, needed_services(system), timeout)


def needed_services(system: System) -> list[str]:
    """The daemons without which this host's GPUs don't work."""
    has_fabric = system.which("nv-fabricmanager") and (read_bus(system)[1] or has_nvlink5(system))
    return [boot.FABRIC_MANAGER] if has_fabric else []


def prove_absent(system: System, components: Collection[str]) -> None:
    left = [f"the package {key}" for key in removal.targets(apt.read_database(system), components)]
    if DRIVER in components:
        left += [*driver_files.telltales(system), *driver_files.module_files(system)]
        unwanted = boot.RIVALS if driver_files.operator_has_driver(system) else ("nvidia", *boot.RIVALS)
        left += [f"the loaded module {name}" for name in modules_loaded(system) if name in unwanted]
    if left:
        raise HostError(
            f"The host isn't clean after the purge. Left: {', '.join(left)}. A module that is loaded without a file "
            "comes from the initramfs, or is named in /etc/modules or on the kernel's command line: "
            "remove it there, reboot, and run again."
        )


def prove_working(system: System, version: str | None, services: Collection[str], timeout: float) -> None:
    """Daemons start some time after sshd, so a fault has to last until the deadline."""
    deadline = time.monotonic() + timeout
    while fault := _fault(system, version, services):
        if time.monotonic() >= deadline:
            raise HostError(f"The host driver doesn't work: {fault}")
        time.sleep(0.5)


def _fault(system: System, version: str | None, services: Collection[str]) -> str | None:
    result = system.run(["nvidia-smi", "-L"], 60)
    if not result.ok or "GPU " not in result.stdout:
        return f"nvidia-smi -L says: {result.output[-1000:]}"
    loaded = read_loaded(system).version
    if version and not (loaded and same_version(loaded, version)):
        return f"the loaded module is {loaded}, not {version}"
    if boot.FABRIC_MANAGER in services and not _fabric_is_managed(system):
        return f"Fabric Manager isn't running; see `journalctl -u {boot.FABRIC_MANAGER}`"
    return None


def _fabric_is_managed(system: System) -> bool:
    """In a guest whose hypervisor manages the switches, Fabric Manager finds nothing to do and ends."""
    if boot.FABRIC_MANAGER in boot.active_daemons(system):
        return True
    return any(event.id == "no-switch" for event in read_fabric_manager(system).log)
