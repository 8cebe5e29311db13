# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Keeping unattended-upgrades from the kernels that a saved driver may not fit, and from those that it needs."""

from __future__ import annotations

import re
from typing import Sequence

from ..families import DRIVER, kernel_patterns
from ..kernel_updates import headers_follow
from ..system import System
from ..unattended import BLACKLIST
from .restore_plan import uses_dkms
from .store import DEPENDENCY, KERNEL_PAUSE, KERNELS_KEPT, Snapshot

_HEADER = (
    "// From gpuops.nvidia: the saved driver may not fit these kernels, so their unattended upgrades wait.\n"
    "// Discarding the snapshot removes this file.\n"
)


def patterns(system: System, snapshot: Snapshot) -> list[str]:
    """None without a driver. Only other series if a restore would build the module for a new kernel."""
    if DRIVER not in snapshot.components:
        return []
    series = re.match(r"\d+\.\d+", snapshot.kernel)
    # What only the driver needed, an autoremove takes once it is purged.
    orphaned = any(p.role == DEPENDENCY and p.key.startswith("linux-headers-") for p in snapshot.packages)
    if series and uses_dkms(snapshot) and headers_follow(system) and not orphaned:
        return [rf"linux-(image|headers|modules)(-[a-z]+)*-(?!{re.escape(series[0])}[.+-])[0-9]"]
    return kernel_patterns()


def render(withheld: Sequence[str]) -> str | None:
    return _HEADER + "".join(f'{BLACKLIST}:: "{pattern}";\n' for pattern in withheld) if withheld else None


def write(system: System, withheld: Sequence[str]) -> None:
    text = render(withheld)
    if text:
        system.write_atomic(KERNEL_PAUSE, text, 0o644)
    else:
        system.remove(KERNEL_PAUSE)


def keep_kernels(system: System, snapshot: Snapshot) -> None:
    """Once newer kernels run, an autoremove would take those that the saved driver has modules for."""
    header = "// From gpuops.nvidia: a rollback may need these kernels. Discarding the snapshot removes this file.\n"
    releases = (re.sub(r"[.+]", r"[\g<0>]", kernel) for kernel in snapshot.served_kernels)
    entries = "".join(f'APT::NeverAutoRemove:: "^linux-.*-{release}$";\n' for release in releases)
    system.write_atomic(KERNELS_KEPT, header + entries, 0o644)
