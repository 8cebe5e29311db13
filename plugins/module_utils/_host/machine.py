# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which machine this is, and since when it runs."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Sequence

from .dpkg import Package
from .system import System

_SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_INOTIFY = ("max_user_instances", "max_user_watches")


@dataclass(frozen=True)
class OsRelease:
    id: str | None = None
    version_id: str | None = None


@dataclass(frozen=True)
class Machine:
    boot_id: str | None = None
    machine_id: str | None = None
    hostname: str | None = None
    boot_time: int | None = None
    systemd_reload_time: int | None = None
    os: OsRelease = OsRelease()
    arch: str | None = None
    secure_boot: bool | None = None
    inotify: dict[str, int] = field(default_factory=dict)


def read_machine(system: System, packages: Sequence[Package]) -> Machine:
    release = parse_assignments(system.read_value("/etc/os-release") or system.read_value("/usr/lib/os-release") or "")
    # systemd makes these folders anew each time that it loads its units.
    generated = [system.stat(path) for path in system.glob("/run/systemd/generator*")]
    limits = {name: system.read_value(f"/proc/sys/fs/inotify/{name}") or "" for name in _INOTIFY}
    return Machine(
        boot_id=system.read_value("/proc/sys/kernel/random/boot_id"),
        machine_id=system.read_value("/etc/machine-id"),
        hostname=os.uname().nodename if system.live else system.read_value("/etc/hostname"),
        boot_time=_boot_time(system),
        systemd_reload_time=max((int(folder.st_mtime) for folder in generated if folder), default=None),
        os=OsRelease(release.get("ID"), release.get("VERSION_ID")),
        arch=os.uname().machine if system.live else _arch_of(packages),
        secure_boot=secure_boot(system),
        inotify={name: int(value) for name, value in limits.items() if value.isdecimal()},
    )


def parse_assignments(text: str) -> dict[str, str]:
    return {key: value.strip().strip("\"'") for key, value in re.findall(r"^(\w+)=(.*)$", text, re.M)}


def _arch_of(packages: Sequence[Package]) -> str | None:
    found = {package.arch for package in packages}
    return "x86_64" if "amd64" in found else "aarch64" if "arm64" in found else None


def _boot_time(system: System) -> int | None:
    """When init started, which also dates a soft reboot."""
    kernel_start = re.search(r"^btime (\d+)$", system.read_text("/proc/stat") or "", re.M)
    if not kernel_start:
        return None
    ticks = (system.read_value("/proc/1/stat") or "").rpartition(")")[2].split()[19:20]
    return int(kernel_start[1]) + (int(ticks[0]) // os.sysconf("SC_CLK_TCK") if ticks else 0)


def secure_boot(system: System) -> bool | None:
    if not system.is_dir("/sys/firmware/efi"):
        return False if system.is_dir("/sys/bus") else None
    if not system.listdir("/sys/firmware/efi/efivars"):
        return None  # not mounted
    return (system.read_value(_SECURE_BOOT) or "").endswith("\x01")
