# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which packages a patch wants, and which must stay. Pure functions."""

from __future__ import annotations

import re
from typing import Collection, Iterable, Mapping

from ..change.apt import name_of
from ..change.removal import Database
from ..families import CUDA_META, DRIVER, KERNEL, classify, is_driver_proper, is_precompiled, precompiled_for
from ..updates import Update, Updates
from ..versions import branch_of, driver_version, kernel_key, version_key
from .model import ALL, Request

HELD, BLACKLISTED, UNNAMED = "it is on hold", "your blacklist has it", "gpu_patch_packages doesn't name it"
is_runtime = re.compile(
    r"kube(let|adm|ctl)|kubernetes-cni|cri-(tools|dockerd|o(-runc)?)|containerd(\.io)?|runc|crun|conmon"
    r"|containernetworking-plugins|docker(\.io|-ce(-.*)?|-cli)|moby-.*"
).fullmatch
_IMAGE = re.compile(r"linux-image-(?:unsigned-)?(\d+\.\d+[.+-](?:\d|deb).*?)(?:-unsigned)?")


def kept_by_user(database: Database, blacklisted: Collection[str], named: Collection[str]) -> dict[str, str]:
    """The packages that no patch moves, and why."""

    def reason(key: str) -> str:
        if database[key].held:
            return HELD
        if name_of(key) in named:
            return ""
        unnamed = is_runtime(name_of(key)) or classify(key) == CUDA_META  # those would bring another driver branch
        return BLACKLISTED if name_of(key) in blacklisted else UNNAMED if unnamed else ""

    return {key: why for key, package in database.items() if package.installed and (why := reason(key))}


def in_scope(key: str, updates: Iterable[Update], request: Request) -> list[str]:
    return [u.version for u in updates if u.fix or request.scope == ALL or name_of(key) in request.packages]


def wanted_versions(database: Database, updates: Updates, request: Request) -> dict[str, str]:
    """The newest in the scope. The driver's parts only get new builds of their version here: they move together."""
    wanted = {}
    for key, found in updates.items():
        version = driver_version_of(key, database[key].version)
        fitting = [v for v in in_scope(key, found, request) if version in (None, driver_version(v))]
        if fitting:
            wanted[key] = fitting[0]
    return wanted


def driver_targets(database: Database, updates: Updates, request: Request, current: str) -> list[str]:
    """The versions that the driver may have afterwards, the best first. A kernel's module may force the last ones."""
    if request.version:
        return [request.version]
    parts = [
        key for key in updates if is_driver_proper(key) and driver_version_of(key, database[key].version) == current
    ]

    def of_branch(versions: Iterable[str]) -> list[str]:
        found = {version for version in map(driver_version, versions) if version and version != current}
        return sorted((version for version in found if branch_of(version) == branch_of(current)), key=version_key)

    asked = of_branch(version for key in parts for version in in_scope(key, updates[key], request))
    others = of_branch(update.version for key in parts for update in updates[key])
    return [*reversed(asked), current, *(version for version in others if version not in asked)]


def driver_version_of(key: str, version: str) -> str | None:
    return driver_version(version) if classify(key) == DRIVER and not is_precompiled(key) else None


def strays(versions: Mapping[str, str], target: str) -> list[str]:
    """The parts of the driver that don't have its version."""
    parts = {key: driver_version_of(key, version) for key, version in versions.items() if is_driver_proper(key)}
    return sorted(f"{key} {version}" for key, version in parts.items() if version not in (None, target))


def brings_kernel(key: str) -> bool:
    return classify(key) == KERNEL or (is_precompiled(key) and not precompiled_for(key))


def kernels_in(keys: Iterable[str]) -> list[str]:
    return [found[1] for found in map(_IMAGE.fullmatch, keys) if found and not found[1].endswith(("-dbg", "-dbgsym"))]


def newest_kernel(kernels: Iterable[str], like: str | None = None) -> str:
    """Of the same flavour as `like`, which counts among them."""
    alike = [kernel for kernel in kernels if like is None or _flavour(kernel) == _flavour(like)]
    return max([*alike, *filter(None, [like])], key=kernel_key)


def _flavour(kernel: str) -> str:
    return re.sub(r"^[^-]+(-\d[^-]*)?", "", kernel)
