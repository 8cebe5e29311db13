# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether unattended-upgrades can move the driver."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable, Sequence

from . import families
from .apt_config import AptConfig
from .dpkg import Package

BLACKLIST = "Unattended-Upgrade::Package-Blacklist"


@dataclass(frozen=True)
class Protection:
    enabled: bool | None = None
    blacklist: tuple[str, ...] = ()
    invalid: tuple[str, ...] = ()
    uncovered: tuple[str, ...] = ()
    kernel_withheld: bool | None = None


def pattern_error(pattern: str) -> str | None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return str(error)
    return None


def matching(patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The names that unattended-upgrades leaves alone. It matches each pattern from the start of the name."""
    valid = [re.compile(pattern) for pattern in patterns if pattern_error(pattern) is None]
    return sorted({name for name in names if any(pattern.match(name) for pattern in valid)})


def assess(config: AptConfig, packages: Sequence[Package], program_installed: bool) -> Protection:
    blacklist = config.values(BLACKLIST)

    def open_to_upgrades(candidates: Iterable[Package]) -> list[str]:
        names = {package.name for package in candidates if package.installed and not package.held}
        return sorted(names.difference(matching(blacklist, names)))

    kernels = [package for package in packages if package.installed and package.name.startswith("linux-image-")]
    period = config.value("APT::Periodic::Unattended-Upgrade") or "0"
    return Protection(
        enabled=program_installed
        and not re.fullmatch("0+[smhd]?", period)
        and config.value("APT::Periodic::Enable") != "0",
        blacklist=tuple(blacklist),
        invalid=tuple(pattern for pattern in blacklist if pattern_error(pattern)),
        uncovered=tuple(open_to_upgrades(p for p in packages if families.classify(p.name) == families.DRIVER)),
        kernel_withheld=not open_to_upgrades(kernels) if kernels else None,
    )
