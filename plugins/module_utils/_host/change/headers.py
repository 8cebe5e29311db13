# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The kernel's headers, without which DKMS builds nothing."""

from __future__ import annotations

from typing import Mapping

from ..kernel_updates import headers_metapackages
from ..system import System
from . import apt, module_build
from .problems import Problem
from .removal import Database


def installed_versions(database: Database) -> dict[str, str]:
    return {key: package.version for key, package in database.items() if package.installed}


def missing(system: System, installed: Mapping[str, str], kernel: str) -> dict[str, str] | None:
    """This kernel's, and the metapackage that brings later ones, at the version that adds no kernel.

    None if the kernel has none, and apt offers none.
    """
    following = {name: installed[image] for image, name in headers_metapackages(installed).items()}
    own = f"linux-headers-{kernel}"
    lacks = own not in installed and not module_build.has_headers(system, kernel)
    offers = apt.read_offers(system, [name for name in (*[own] * lacks, *following) if name not in installed])
    if lacks and own not in offers:
        return None
    wanted = {name: version for name, version in following.items() if version in offers.get(name, ())}
    return {**wanted, own: offers[own][0]} if lacks else wanted


def unavailable(kernel: str) -> Problem:
    evidence = [f"{kernel} has no headers", f"apt offers no linux-headers-{kernel}"]
    fix = "Run `apt-get update`, or boot a kernel whose headers are on offer."
    return Problem("module-unbuildable", "DKMS can't build the module.", evidence, fix)
