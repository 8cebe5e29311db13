# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Versions stay strings, and compare by parts: 550.120 is newer than 550.90.07."""

from __future__ import annotations

import re

DRIVER_VERSION = r"\d{3,4}\.\d+(?:\.\d+)?"


def version_key(version: str) -> tuple[int, ...]:
    """A sort key for driver versions and kernel releases."""
    return tuple(int(part) for part in re.findall(r"[0-9]+", version))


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
