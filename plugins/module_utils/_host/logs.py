# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the kernel's and Fabric Manager's logs say about the driver."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Sequence

from .system import MIB, System
from .versions import DRIVER_VERSION

LOG_LIMIT = MIB
MAX_EVENTS = 50

_CLIENT, _MODULE = rf"(?P<client>{DRIVER_VERSION})", rf"(?P<module>{DRIVER_VERSION})"
_KERNEL_EVENTS = (
    ("api-mismatch", rf"API mismatch: the client [^\n]*?version {_CLIENT}, but\s[^\n]*?has the version {_MODULE}"),
    ("legacy-gpu", r"supported through the NVIDIA (?P<branch>\d+)\.xx Legacy drivers"),
    ("needs-proprietary", r"is not supported by open"),
    ("needs-open", r"requires use of the NVIDIA open kernel modules"),
    ("bound-to-other-driver", r"is already bound to (?P<driver>\w+)"),
    ("signature-rejected", r"Key was rejected by service|Loading of unsigned module is rejected"),
    ("xid", r"Xid \(PCI:(?P<address>[0-9a-fA-F:.]+)\): (?P<code>\d+)"),
    ("gpu-lost", r"has fallen off the bus"),
    ("init-failed", r"RmInitAdapter failed"),
)
_FABRIC_EVENTS = (
    ("version-mismatch", rf"interface version {_CLIENT} don't match with driver version {_MODULE}"),
    ("no-switch", r"NV_WARN_NOTHING_TO_DO"),
)


@dataclass(frozen=True)
class Event:
    id: str
    line: str
    details: dict[str, str]
    count: int = 1


@dataclass(frozen=True)
class FabricManager:
    installed: bool = False
    state: str | None = None
    log: tuple[Event, ...] = ()


def parse_kernel_log(text: str) -> list[Event]:
    relevant = [line for line in text.splitlines() if "NVRM" in line or "rejected" in line]
    return _events("\n".join(relevant), _KERNEL_EVENTS)


def parse_fabric_log(text: str) -> list[Event]:
    return _events(text, _FABRIC_EVENTS)


def read_kernel_log(system: System) -> list[Event]:
    """The events of this boot."""
    text = _ring_buffer() if system.live else ""
    if not text:
        text = (system.read_tail("/var/log/kern.log", LOG_LIMIT) or "").rpartition(" Linux version ")[2]
    return parse_kernel_log(text)


def read_fabric_manager(system: System) -> FabricManager:
    unit = "nvidia-fabricmanager.service"
    if not any(system.exists(f"{at}/systemd/system/{unit}") for at in ("/etc", "/lib", "/usr/lib")):
        return FabricManager(log=tuple(parse_fabric_log(_fabric_log_file(system))))
    state = system.run(["systemctl", "is-active", unit], timeout=10).stdout.strip() if system.live else ""
    if state == "active":
        return FabricManager(True, state)  # whatever the log says is over
    text = _fabric_log_file(system)
    if system.live:
        text += "\n" + system.run(["journalctl", "--boot", "--unit", unit, "--lines=200", "--output=cat"], 10).stdout
    return FabricManager(True, state or None, tuple(parse_fabric_log(text)))


def _fabric_log_file(system: System) -> str:
    return system.read_tail("/var/log/fabricmanager.log", LOG_LIMIT) or ""


def _ring_buffer() -> str:
    try:
        descriptor = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return ""
    records = []
    try:
        for _record in range(100_000):
            try:
                record = os.read(descriptor, 8192)
            except BrokenPipeError:  # overwritten while we read
                continue
            except OSError:
                break
            if not record:
                break
            records.append(record.partition(b";")[2].partition(b"\n")[0])
    finally:
        os.close(descriptor)
    return b"\n".join(records)[-16 * LOG_LIMIT :].decode("utf-8", "replace").replace("\\x0a", "\n")


def _events(text: str, table: Sequence[tuple[str, str]]) -> list[Event]:
    """One event for each distinct match, with its latest line."""
    events: dict[tuple[str, ...], Event] = {}
    for name, pattern in table if text else ():
        for found in re.finditer(pattern, text):
            end = text.find("\n", found.end())
            line = text[text.rfind("\n", 0, found.start()) + 1 : end if end >= 0 else None]
            event = Event(name, " ".join(line.split())[:400], found.groupdict())
            key = (name, *event.details.values())
            events[key] = replace(event, count=events[key].count + 1) if key in events else event
    return list(events.values())[:MAX_EVENTS]
