# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a kernel that unattended-upgrades brings would get an NVIDIA module."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Collection, Sequence

from . import dkms, dpkg, families
from .kernel import installed_kernels
from .module_files import find_module
from .system import System
from .unattended import matching

# A kernel of a new release arrives only as a dependency of one of these. Some name a series: linux-image-6.12-amd64.
_IMAGE_METAPACKAGE = re.compile(
    r"linux-image-(?!\d+\.\d+(?:[.+~]|-(?:rc|trunk|\d))|unsigned-|extra-|uc-|.*-(?:dbg|dbgsym|signed-template)$)(.+)"
)


@dataclass(frozen=True)
class Obstacle:
    cause: str
    remedy: str


def find_obstacle(system: System, blacklist: Sequence[str]) -> Obstacle | None:
    """Why a new kernel would have no module under this blacklist. None also on a host that has no module to lose."""
    packages = [package for package in dpkg.read_packages(system, families.is_candidate) if package.installed]
    names = {package.name for package in packages}
    frozen = {*matching(blacklist, names), *(package.name for package in packages if package.held)}
    precompiled = set(filter(families.is_precompiled, names))
    if precompiled & frozen:
        return Obstacle("the precompiled NVIDIA module is frozen", "`patch` upgrades kernel and driver together.")
    if precompiled:
        return None
    headers = headers_metapackages(names)
    missing = sorted(set(headers.values()) - names)
    stuck = sorted({name for image, name in headers.items() if name in frozen and image not in frozen})
    again = "and run prepare again."
    if not _uses_dkms(system, names):
        if not any(find_module(system, kernel) for kernel in installed_kernels(system)):
            return None
        needed = " and ".join(["dkms", *missing])
        remedy = f"Install {needed}, reinstall the driver with DKMS (a runfile takes --dkms), {again}"
        return Obstacle("DKMS doesn't build the NVIDIA module", remedy)
    if missing:
        return Obstacle("DKMS would get no headers for a new kernel", f"Install {' and '.join(missing)}, {again}")
    if stuck:
        return Obstacle("the kernel's headers are kept back", f"Let {' and '.join(stuck)} be upgraded, {again}")
    return None


def headers_follow(system: System) -> bool:
    """Whether new kernels arrive, and each with its headers."""
    packages = [package for package in dpkg.read_packages(system, families.is_candidate) if package.installed]
    headers = set(headers_metapackages({package.name for package in packages}).values())
    return bool(headers) and headers <= {package.name for package in packages if not package.held}


def headers_metapackages(installed: Collection[str]) -> dict[str, str]:
    """For each metapackage that brings new kernels, the one that brings their headers."""
    found = {}
    for match in filter(None, map(_IMAGE_METAPACKAGE.fullmatch, installed)):
        own = f"linux-headers-{match[1]}"
        generic = own.replace("virtual", "generic")  # Ubuntu's virtual flavour is the generic kernel
        found[match[0]] = generic if generic in installed else own
    return found


def _uses_dkms(system: System, installed: Collection[str]) -> bool:
    return families.uses_dkms(installed) or any(entry.state != "broken" for entry in dkms.read_tree(system))
