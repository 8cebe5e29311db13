# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Versions stay strings, and compare by parts: 550.120 is newer than 550.90.07."""

from __future__ import annotations

import re

DRIVER_VERSION = r"\d{3,4}\.\d+(?:\.\d+)?"


def version_key(version: str) -> tuple[int, ...]:
    """A sort key for versions that are only numbers, as a driver's."""
    return tuple(int(part) for part in re.findall(r"[0-9]+", version))


def kernel_key(release: str) -> list[tuple[int, str, int]]:
    """A sort key for kernel releases, in the order of `linux-version sort`."""
    parts = re.findall(r"[0-9]+|-[^-0-9]*|[^-0-9]+", release)
    # A pre-release comes before even the end of a name, and a number stands among words where its digits would.
    return [
        (0, part, 0) if part in ("-rc", "-trunk") else (1, "0", int(part)) if "0" <= part[:1] <= "9" else (1, part, 0)
        for part in (*parts, "")
    ]


def upstream_version(package_version: str) -> str:
    """The maker's version within Debian's: 1:550.90.07-0ubuntu1 gives 550.90.07."""
    without_epoch = package_version.split(":", 1)[-1]
    return re.split(r"[-+~]", without_epoch)[0]


def driver_version(package_version: str) -> str | None:
    """The upstream version, if it has the shape of a driver's."""
    version = upstream_version(package_version)
    return version if re.fullmatch(DRIVER_VERSION, version) else None


def same_version(one: str, other: str) -> bool:
    """Whether two versions agree as far as both go, since nvidia-smi cuts 550.127.05 to 550.127."""
    return all(a == b for a, b in zip(version_key(one), version_key(other)))


def branch_of(version: str) -> str:
    """570 of 570.172.08."""
    return version.partition(".")[0]
