# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Gets the exact deb of each installed package: from apt's cache, a repository, or its installed files."""

from __future__ import annotations

import shutil
from typing import Mapping

from ..change import apt
from ..change.problems import Problem, refuse
from ..dpkg import Package
from ..system import System
from . import repack


def file_name(package: Package) -> str:
    """As apt names it."""
    return f"{package.name}_{package.version.replace(':', '%3a')}_{package.arch}.deb"


def availability_problems(system: System, packages: Mapping[str, Package]) -> list[Problem]:
    incomplete = {
        key: package
        for key, package in packages.items()
        if not system.is_file(f"{apt.CACHE}/{file_name(package)}") and repack.missing_files(system, package)
    }
    offered = _offered(system, incomplete)
    return _unavailable(system, {key: package for key, package in incomplete.items() if key not in offered})


def collect(system: System, packages: Mapping[str, Package], folder: str) -> dict[str, str]:
    """Put the debs into the folder, and say where each came from."""
    origins = {}
    for key, package in packages.items():
        if _is_whole(system, f"{apt.CACHE}/{file_name(package)}"):
            shutil.copyfile(system.path(f"{apt.CACHE}/{file_name(package)}"), system.path(_at(folder, package)))
            origins[key] = "cache"
    offered = _offered(system, {key: package for key, package in packages.items() if key not in origins})
    if offered:
        download = apt.download(system, {key: packages[key].version for key in offered}, folder)
        for key in offered:
            path = _at(folder, packages[key])
            if system.readlink(path) is None and (system.is_file(path) if download.ok else _is_whole(system, path)):
                origins[key] = "repository"
    rest = {key: package for key, package in packages.items() if key not in origins}
    refuse(_unavailable(system, rest))
    for key, package in rest.items():
        system.remove(_at(folder, package))
        repack.repack(system, package, _at(folder, package))
        origins[key] = "repacked"
    return origins


def _at(folder: str, package: Package) -> str:
    return f"{folder}/{file_name(package)}"


def _is_whole(system: System, path: str) -> bool:
    return system.is_file(path) and system.run(["dpkg-deb", "--contents", path], 600).ok


def _offered(system: System, packages: Mapping[str, Package]) -> list[str]:
    offers = apt.read_offers(system, packages)
    return [key for key, package in packages.items() if package.version in offers.get(key, ())]


def _unavailable(system: System, packages: Mapping[str, Package]) -> list[Problem]:
    evidence = [
        f"{key} {package.version} lacks {missing[0]}"
        for key, package in packages.items()
        if (missing := repack.missing_files(system, package))
    ]
    if not evidence:
        return []
    summary = "Some packages can't be saved: no repository supplies their version, and files of theirs are gone."
    return [Problem("rollback-unavailable", summary, evidence, f"Put their debs into {apt.CACHE}, or reinstall them.")]
