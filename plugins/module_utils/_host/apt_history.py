# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Past changes of the driver's version, from apt's logs."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from . import families
from .dpkg import fields
from .system import MIB, System
from .versions import driver_version

HISTORY_LIMIT = 4 * MIB  # for each file, unpacked
MAX_FILES = 13  # a year of monthly rotation
MAX_UPGRADES = 20


@dataclass(frozen=True)
class PackageChange:
    name: str
    from_version: str | None = None
    to_version: str | None = None


@dataclass(frozen=True)
class Upgrade:
    date: str  # as logged, in the host's time zone
    time: int | None
    unattended: bool
    command: str | None
    from_version: str | None
    to_version: str | None
    packages: tuple[PackageChange, ...]
    completed: bool


def parse_history(text: str) -> list[Upgrade]:
    upgrades = []
    for block in re.split(r"\n(?=Start-Date:)", text):
        if "nvidia" not in block and "cuda" not in block:
            continue
        field = fields(block)
        moved = re.findall(
            r"([^\s,:]+)(?::\w+)? \(([^,()]+), ([^,()]+)\)", f"{field.get('Upgrade', '')} {field.get('Downgrade', '')}"
        )
        changes = tuple(dict.fromkeys(PackageChange(*change) for change in moved if _is_driver(change[0])))
        if changes and "Start-Date" in field:
            # Only the program: its options can hold a proxy's password.
            command = next(iter(field.get("Commandline", "").split()), None)
            completed = "End-Date" in field and "Error" not in field
            upgrades.append(_upgrade(field["Start-Date"], command, changes, completed))
    return upgrades


def parse_unattended_log(text: str) -> list[Upgrade]:
    """This log has no versions and may be translated, so it only fills gaps in apt's history."""
    upgrades = []
    date, names = "", []
    for line in text.splitlines():
        if "Packages that will be upgraded:" in line:
            date, names = line[:19], list(filter(_is_driver, line.rpartition("upgraded:")[2].split()))
        elif "Option --dry-run given" in line or "Starting unattended upgrades script" in line:
            names = []
        elif names and ("All upgrades installed" in line or "Installing the upgrades failed" in line):
            upgrades.append(_upgrade(date, "unattended-upgrade", tuple(map(PackageChange, names)), "All" in line))
            names = []
    return upgrades


def read_upgrades(system: System) -> list[Upgrade]:
    """Oldest first."""
    paths = sorted(system.glob("/var/log/apt/history.log*"), key=lambda path: (len(path), path))[:MAX_FILES]
    upgrades = [upgrade for path in reversed(paths) for upgrade in parse_history(_read_log(system, path))]
    days = {upgrade.date[:10] for upgrade in upgrades if upgrade.unattended}
    own_log = system.read_tail("/var/log/unattended-upgrades/unattended-upgrades.log", HISTORY_LIMIT) or ""
    upgrades += [upgrade for upgrade in parse_unattended_log(own_log) if upgrade.date[:10] not in days]
    return sorted(upgrades, key=lambda upgrade: upgrade.date)[-MAX_UPGRADES:]


def _is_driver(name: str) -> bool:
    return families.classify(name) == families.DRIVER


def _upgrade(date: str, command: str | None, changes: tuple[PackageChange, ...], completed: bool) -> Upgrade:
    date = " ".join(date.split())
    telling = [
        change
        for change in sorted(changes, key=lambda change: not families.is_driver_proper(change.name))
        if driver_version(change.to_version or "")
    ]
    first = telling[0] if telling else PackageChange("")
    return Upgrade(
        date=date,
        time=_epoch(date),
        unattended="unattended-upgrade" in (command or ""),
        command=command,
        from_version=driver_version(first.from_version or ""),
        to_version=driver_version(first.to_version or ""),
        packages=changes,
        completed=completed,
    )


def _epoch(date: str) -> int | None:
    try:
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", date))
        return int(time.mktime((year, month, day, hour, minute, second, 0, 0, -1)))
    except (ValueError, OverflowError):
        return None


def _read_log(system: System, path: str) -> str:
    if not path.endswith(".gz"):
        return system.read_tail(path, HISTORY_LIMIT) or ""
    import zlib

    with system.open(path) as file:
        try:
            unpacker = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
            data = unpacker.decompress(file.read(HISTORY_LIMIT) if file else b"", HISTORY_LIMIT)
        except zlib.error:
            return ""  # one damaged archive shouldn't hide the others
    return data.decode("utf-8", "replace")
