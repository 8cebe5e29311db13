# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the kernel's and Fabric Manager's logs say about the driver."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Sequence

from . import gpus
from .system import MIB, System
from .versions import DRIVER_VERSION

LOG_LIMIT = MIB
MAX_EVENTS = 200
MAX_LINES = 200

_CLIENT, _MODULE = rf"(?P<client>{DRIVER_VERSION})", rf"(?P<module>{DRIVER_VERSION})"
_ADDRESS = r"(?P<address>[0-9a-fA-F]+(?:[:.][0-9a-fA-F]+)+)"
_KERNEL_EVENTS = (
    ("api-mismatch", rf"API mismatch: the client [^\n]*?version {_CLIENT}, but\s[^\n]*?has the version {_MODULE}"),
    ("legacy-gpu", r"supported through the NVIDIA (?P<branch>\d+)\.xx Legacy drivers"),
    ("needs-proprietary", r"is not supported by open"),
    ("needs-open", r"requires use of the NVIDIA open kernel modules"),
    ("bound-to-other-driver", r"is already bound to (?P<driver>\w+)"),
    (
        "signature-rejected",
        r"Key was rejected by service|Loading of (?:unsigned module|module with [\w ]+) is rejected",
    ),
    (
        "xid",
        rf"\bXid \((?:PCI:)?{_ADDRESS}\): (?P<code>\d+)(?:[^\n]*?(?: (?P<severity>Fatal|Nonfatal) +XC"
        r"|previous Xid (?P<cause>\d+)| to 0x\w+ \((?P<action>[\w ]+)\)"
        r"|link \d+\((?P<bits>0x[0-9a-f]+)(?:, 0x0)*\)))?",
    ),
    ("sxid", rf"SXid \(PCI:{_ADDRESS}\): (?P<code>\d+), (?P<severity>Fatal|Non-fatal)"),
    ("gpu-lost", rf"(?:(?:GPU (?:at )?|PCI:){_ADDRESS}[^\n]*?)?has fallen off the bus"),
    ("init-failed", rf"(?:GPU {_ADDRESS}: )?RmInitAdapter failed"),
    ("no-response", rf"The NVIDIA GPU {_ADDRESS}\s(?:[^\n]*\n){{0,2}}?[^\n]*fallen off the bus and is not"),
    ("bar-invalid", rf"BAR\d is 0M @ 0x0 \(PCI:{_ADDRESS}\)"),
    ("bar-unassigned", rf"pci {_ADDRESS}: BAR [0-5]\b[^\n]*(?:no space|failed to assign|can't assign)"),
)
_UNTIL_RELOAD = ("xid", "sxid", "gpu-lost", "init-failed")
_LOADED = "NVRM: loading NVIDIA"
_OURS = r"NVRM|\bnvidia[\w-]*(?::| \w{4}:)|(?:module|service) [\w ]*rejected|rejected by service"
# What the kernel says of every PCI device at each boot.
_ROUTINE = r"\] type 0\d|: reg 0x|PME#|iommu group|Enabling HDA|vgaarb|: assigned|(?:BAR \d|ROM) \[\w+ +0x[^]]*\]$"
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
    cleared: bool = False  # the module was loaded anew since, or the driver has called the GPU recovered


@dataclass(frozen=True)
class FabricManager:
    installed: bool = False
    state: str | None = None
    log: tuple[Event, ...] = ()


def lines_about(text: str, addresses: Sequence[str] = ()) -> list[str]:
    """The lines from NVIDIA's modules, and those about its devices."""
    ours, routine = re.compile("|".join((_OURS, *map(re.escape, addresses)))), re.compile(_ROUTINE)
    return [line for line in text.splitlines() if ours.search(line) and ("NVRM" in line or not routine.search(line))]


def parse_kernel_log(text: str, addresses: Sequence[str] = ()) -> list[Event]:
    return _events("\n".join(lines_about(text, addresses)), _KERNEL_EVENTS)


def parse_fabric_log(text: str) -> list[Event]:
    return _events(text, _FABRIC_EVENTS)


def read_kernel_log(system: System) -> tuple[list[Event], list[str]]:
    """The events of this boot, and its lines. Of too many, the first and the last ones are kept."""
    text = _ring_buffer() if system.live else ""
    if not text:
        text = (system.read_tail("/var/log/kern.log", LOG_LIMIT) or "").rpartition(" Linux version ")[2]
    about = lines_about(text, gpus.addresses(system)) if text else []
    lines = list(dict.fromkeys(map(_short, about)))
    if len(lines) > MAX_LINES:
        del lines[MAX_LINES // 2 : -MAX_LINES // 2]
    return _events("\n".join(about), _KERNEL_EVENTS), lines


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
    events: dict[tuple[str, ...], tuple[Event, int]] = {}
    for name, pattern in table if text else ():
        for found in re.finditer(pattern, text):
            end = text.find("\n", found.end())
            line = text[text.rfind("\n", 0, found.start()) + 1 : end if end >= 0 else None]
            details = {key: value for key, value in found.groupdict().items() if value}
            key = (name, *details.values())
            count = events[key][0].count + 1 if key in events else 1
            events[key] = Event(name, _short(line), details, count), found.start()
    loaded = text.rfind(_LOADED)
    recovered = {e.details["address"]: at for e, at in events.values() if e.details.get("action") == "None"}
    return [
        replace(event, cleared=at < max(loaded, recovered.get(event.details.get("address", ""), -1)))
        if event.id in _UNTIL_RELOAD
        else event
        for event, at in list(events.values())[:MAX_EVENTS]
    ]


def _short(line: str) -> str:
    return " ".join(line.split())[:400]
