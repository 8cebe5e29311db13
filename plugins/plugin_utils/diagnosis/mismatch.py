# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""`Driver/library version mismatch`: what did it, and what cures it."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._host.apt_history import Upgrade
from ...module_utils._host.versions import same_version
from ..checks.catalogue import declare
from ..checks.next_boot import dkms_lines, next_boot_fault
from ..model.finding import DRIVER, Finding
from ..model.hosts import Host
from ..model.lookup import some
from .view import REPAIR, Machine, moment

REBOOT = "reboot"
REBUILD_INITRAMFS = "rebuild-initramfs"
REBUILD_MODULE = "rebuild-module"

MISMATCH = declare(
    "driver-version-mismatch",
    "The loaded kernel module and the driver's libraries differ.",
    f"Run {REPAIR}.",
    layer=DRIVER,
)

_VERDICTS = {
    REBOOT: ("A reboot cures it.", "drains and reboots the node"),
    REBUILD_INITRAMFS: (
        "A reboot alone won't cure it: the initramfs seems to hold the old module.",
        "drains the node, rebuilds the initramfs for all kernels, and reboots",
    ),
    REBUILD_MODULE: (
        "A reboot won't cure it: the next kernel has no module of the library's version.",
        "drains the node, rebuilds the module, and reboots",
    ),
}


def culprit(host: Host) -> Upgrade | None:
    """The last transaction of apt that brought the library's version. Some logs give no versions."""
    library = host.facts.versions.library or ""
    upgrades = host.facts.unattended_upgrades.upgrades
    return next((found for found in reversed(upgrades) if _brought(found, library)), None)


def _brought(upgrade: Upgrade, version: str) -> bool:
    if upgrade.to_version:
        return same_version(upgrade.to_version, version)
    return not any(change.to_version for change in upgrade.packages)


def has_stray_library(host: Host) -> bool:
    """The installed driver agrees with itself, so nvidia-smi finds some other copy first. No reboot changes that."""
    loaded, library = host.facts.versions.loaded, host.facts.versions.library
    return bool(host.facts.smi.status == "mismatch" and loaded and library and same_version(loaded, library))


def cure_of(host: Host) -> str:
    """The least that ends a mismatch on this host: REBOOT, REBUILD_INITRAMFS or REBUILD_MODULE."""
    if next_boot_fault(host):
        return REBUILD_MODULE
    initramfs, library = host.facts.initramfs, host.facts.versions.library or ""
    if initramfs.has_module is False:
        return REBOOT
    if initramfs.module_version:
        return REBOOT if same_version(initramfs.module_version, library) else REBUILD_INITRAMFS
    stale = initramfs.has_module and initramfs.older_than_module
    return REBUILD_INITRAMFS if stale or _booted_since_upgrade(host) else REBOOT


def _booted_since_upgrade(host: Host) -> bool:
    """Then the boot had the new module on disk, and still loaded the old one."""
    upgrade = culprit(host)
    upgraded, booted = upgrade and upgrade.time, host.facts.boot_time
    versions = host.facts.versions
    return bool(upgraded and booted and booted > upgraded and versions.on_disk != versions.loaded)


def check(machine: Machine) -> Iterator[Finding]:
    host = machine.host
    if host is None or not (machine.facts.mismatch or machine.facts.smi.status == "mismatch"):
        return
    loaded, on_disk = machine.facts.versions.loaded, (machine.facts.versions.on_disk or "none")
    library = machine.facts.versions.library if machine.facts.mismatch else machine.facts.smi.library_version
    verdict, treatment = _VERDICTS[cure_of(host)]
    fix = f"Run {REPAIR}, which {treatment}. A blacklist (the prepare playbook) only prevents the next one."
    if has_stray_library(host):
        verdict = "A reboot won't cure it: the installed library fits, and another copy is found before it."
        fix = (
            "Find the other copy with ldconfig -p | grep nvidia-ml, or in LD_LIBRARY_PATH. Remove it and run ldconfig."
        )
    evidence = [
        f"Loaded module {loaded}, module on disk {on_disk}, library {library or 'unknown'}",
        *_transaction(culprit(host)),
        f"The host booted at {moment(machine.facts.boot_time)}" if machine.facts.boot_time else "",
        *(f"The device plugin {pod.title} has restarted {pod.restarts} times" for pod in machine.running("plugin")),
        next_boot_fault(host),
        *dkms_lines(host),
    ]
    if machine.facts.initramfs.module_version:
        evidence.append(f"The initramfs holds module {machine.facts.initramfs.module_version}")
    summary = f"Driver/library version mismatch: module {loaded} is loaded, and the library is {library or 'another'}."
    yield MISMATCH(machine.name, f"{summary} {verdict}", evidence, fix=fix)


def _transaction(upgrade: Upgrade | None) -> Iterator[str]:
    if upgrade is None:
        yield "apt's history shows no transaction that brought this library"
        return
    who = "unattended-upgrades" if upgrade.unattended else upgrade.command or "apt"
    versions = f" from {upgrade.from_version} to {upgrade.to_version}" if upgrade.to_version else ""
    ending = "" if upgrade.completed else ", and did not finish"
    yield f"On {upgrade.date}, {who} moved the driver{versions}{ending}"
    yield f"Its packages: {some(change.name for change in upgrade.packages)}"
