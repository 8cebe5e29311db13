# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which packages of another driver version stand for the installed ones. Pure functions."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Mapping, Sequence

from ..change.removal import Database
from ..families import DRIVER, classify, family_of, is_driver_proper, is_precompiled
from ..versions import driver_version

Offers = Mapping[str, Sequence[str]]  # each package's versions, newest first

_BRANCH = re.compile(r"(?<!tesla)-\d{3,4}(?=$|[-:])")


@dataclass(frozen=True)
class Move:
    install: dict[str, str] = field(default_factory=dict)  # package: version
    remove: list[str] = field(default_factory=list)
    auto: list[str] = field(default_factory=list)
    hold: list[str] = field(default_factory=list)
    unavailable: list[str] = field(default_factory=list)
    first: bool = False  # the host has had no driver
    headers: dict[str, str] = field(default_factory=dict)  # that DKMS lacks


def tied_packages(database: Database, target: str) -> list[str]:
    """The installed packages that must follow the driver's version, and aren't at the target."""
    installed = {key: package for key, package in database.items() if package.installed and classify(key) == DRIVER}
    versions = {key: driver_version(package.version) for key, package in installed.items()}
    drivers = {version for key, version in versions.items() if version and is_driver_proper(key)}

    def tied(key: str) -> bool:
        if is_precompiled(key):
            return bool(drivers - {target}) and bool(_BRANCH.search(key)) and "signatures" not in key
        return versions[key] not in (None, target) and (versions[key] in drivers or _is_fabric(key))

    return sorted(filter(tied, installed))


def candidates(key: str, old_version: str | None, target: str) -> list[str]:
    """What the package may be called at the target: with its branch, or from 590 on without one."""
    renamed = key.replace(old_version, target) if old_version else key
    branch = f"-{target.partition('.')[0]}"
    return list(dict.fromkeys((_BRANCH.sub(branch, renamed, 1), _BRANCH.sub("", renamed, 1))))


def plan_move(database: Database, target: str, offers: Offers) -> Move:
    move = Move()
    for key in tied_packages(database, target):
        package = database[key]
        found = (
            (name, version)
            for name in candidates(key, driver_version(package.version), target)
            for version in offers.get(name, ())
            if is_precompiled(key) or driver_version(version) == target
        )
        name, version = next(found, (None, None))
        if name and version:
            move.install[name] = version
            move.auto.extend([name] * package.auto)
            move.hold.extend([name] * package.held)
        elif _is_fabric(key) or not package.auto:  # one that was only pulled in may have no successor
            move.unavailable.append(key)
        if name != key:
            move.remove.append(key)
    return move


def _is_fabric(key: str) -> bool:
    family = family_of(key)
    return family is not None and family.name == "fabric" and key != "nvlsm"  # which counts its versions by the year
