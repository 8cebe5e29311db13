# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What `nvidia-smi -q` and `nvidia-smi nvlink -s` say about each GPU's hardware."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Dict

Report = Dict[str, str]  # one GPU's values by their path, such as "Remapped Rows/Pending"

_FABRIC_FAULTS = ("Unhealthy", "Limited Capacity", "Degraded", "True")


@dataclass(frozen=True)
class Health:
    """None: this driver or this GPU doesn't tell."""

    ecc_uncorrectable: int | None = None  # since the driver was loaded or the GPU reset
    ecc_uncorrectable_ever: int | None = None
    sram_threshold_exceeded: bool | None = None
    remapped_rows: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages: int | None = None
    retirement_pending: bool | None = None
    repair_pending: bool | None = None
    unrepairable: bool | None = None
    recovery_action: str | None = None
    fabric_state: str | None = None
    fabric_status: str | None = None
    fabric_faults: tuple[str, ...] = ()
    slowdown: tuple[str, ...] = ()
    nvlinks_up: int | None = None


def parse_report(output: str) -> dict[str, Report]:
    """By the bus ID as it is printed. Each release adds and drops fields, so none is expected."""
    reports: dict[str, Report] = {}
    report: Report = {}
    above: list[tuple[int, str]] = []
    for line in output.splitlines():
        depth = len(line) - len(line.lstrip())
        if not depth:
            if line.startswith("GPU "):
                report, above = reports.setdefault(line[4:].strip(), {}), []
            continue
        key, _colon, value = line.partition(" : ")
        while above and above[-1][0] >= depth:
            above.pop()
        above.append((depth, key.strip()))
        if value.strip() not in ("", "N/A"):
            report["/".join([name for _depth, name in above])] = value.strip()
    return reports


def parse_links(output: str) -> dict[str, int]:
    """The number of active NVLinks by UUID, for the GPUs that have any and tell."""
    links = {}
    for block in output.split("(UUID: ")[1:]:
        if re.search(r"Link \d+:|all links are in[aA]ctive", block):
            links[block.partition(")")[0]] = len(re.findall(r"Link \d+: [\d.]+ GB/s", block))
    return links


def health_of(report: Report, nvlinks_up: int | None = None) -> Health:
    def count(*paths: str) -> int | None:
        numbers = [int(report[path]) for path in paths if report.get(path, "").isdecimal()]
        return sum(numbers) if numbers else None

    def flag(*paths: str) -> bool | None:
        answers = {report.get(path) for path in paths}
        return True if "Yes" in answers else False if "No" in answers else None

    def uncorrectable(age: str) -> int | None:
        """Before Turing the counts stand under Double Bit, with a total."""
        at = f"ECC Errors/{age}/"
        return count(f"{at}Double Bit/Total", *(p for p in report if p.startswith(at) and "Uncorrectable" in p))

    health = ((path.rpartition("/")[2], value) for path, value in report.items() if path.startswith("Fabric/Health/"))
    active = (path.rpartition("/")[2] for path, value in report.items() if value == "Active")
    return Health(
        ecc_uncorrectable=uncorrectable("Volatile"),
        ecc_uncorrectable_ever=uncorrectable("Aggregate"),
        sram_threshold_exceeded=flag("ECC Errors/Aggregate/SRAM Threshold Exceeded"),
        remapped_rows=count("Remapped Rows/Correctable Error", "Remapped Rows/Uncorrectable Error"),
        remap_pending=flag("Remapped Rows/Pending"),
        remap_failed=flag("Remapped Rows/Remapping Failure Occurred"),
        retired_pages=count("Retired Pages/Single Bit ECC", "Retired Pages/Double Bit ECC"),
        retirement_pending=flag("Retired Pages/Pending Page Blacklist", "Retired Pages/Pending"),
        repair_pending=flag("ECC Errors/Channel Repair Pending", "ECC Errors/TPC Repair Pending"),
        unrepairable=flag("ECC Errors/Unrepairable Memory"),
        recovery_action=_recovery_action(report),
        fabric_state=report.get("Fabric/State"),
        fabric_status=report.get("Fabric/Status"),
        fabric_faults=tuple(f"{name}: {value}" for name, value in health if value in _FABRIC_FAULTS),
        slowdown=tuple(name for name in active if name.startswith("HW ")),
        nvlinks_up=nvlinks_up,
    )


def _recovery_action(report: Report) -> str | None:
    """Older drivers have two flags instead. Their No covers fewer faults than None does, so it says nothing."""
    if report.get("GPU Reset Status/Drain and Reset Recommended") == "Yes":
        return "Drain and Reset"
    if report.get("GPU Reset Status/Reset Required") == "Yes" or "GPU requires reset" in report.values():
        return "Reset"
    action = report.get("GPU Recovery Action")
    return action if action and re.search(r"^None$|reset|reboot|drain|imex", action, re.I) else None
