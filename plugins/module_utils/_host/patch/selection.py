# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which packages a patch wants, and which must stay. Pure functions."""

from __future__ import annotations

import re
from typing import Collection, Iterable, Mapping

from ..change.apt import name_of
from ..change.removal import Database
from ..families import (
    CUDA_META,
    CUDA_TOOLKIT,
    DRIVER,
    GPU_STACK,
    KERNEL,
    classify,
    is_accessory,
    is_driver_proper,
    is_precompiled,
    precompiled_for,
)
from ..updates import Update, Updates
from ..versions import branch_of, driver_version, kernel_key, version_key
from .model import ALL, Request

HELD, PINNED, BLACKLISTED = "it is on hold", "your pins rule its update out", "your blacklist has it"
UNNAMED = "gpu_patch_packages doesn't name it"
is_runtime = re.compile(
    r"kube(let|adm|ctl)|kubernetes-cni|cri-(tools|dockerd|o(-runc)?)|containerd(\.io)?|runc|crun|conmon"
    r"|containernetworking-plugins|docker(\.io|-ce(-.*)?|-cli)|moby-.*"
).fullmatch
_IMAGE = re.compile(r"linux-image-(?:unsigned-)?(\d+\.\d+[.+-](?:\d|deb).*?)(?:-unsigned)?")


def kept_by_user(
    database: Database, updates: Updates, blacklisted: Collection[str], named: Collection[str]
) -> dict[str, str]:
    """The packages that no patch moves, and why."""

    def reason(key: str) -> str:
        if database[key].held:
            return HELD
        if key in updates and all(update.pinned for update in updates[key]):
            return PINNED
        if name_of(key) in named:
            return ""
        unnamed = is_runtime(name_of(key)) or classify(key) == CUDA_META  # those would bring another driver branch
        return BLACKLISTED if name_of(key) in blacklisted else UNNAMED if unnamed else ""

    return {key: why for key, package in database.items() if package.installed and (why := reason(key))}


def is_due(key: str, update: Update, request: Request) -> bool:
    return update.fix or request.scope == ALL or name_of(key) in request.packages


def in_scope(key: str, updates: Iterable[Update], request: Request) -> list[str]:
    return [update.version for update in updates if is_due(key, update, request) and not update.pinned]


def wanted_versions(database: Database, updates: Updates, request: Request, driver: str | None) -> dict[str, str]:
    """The newest in the scope. The driver's parts only get new builds of their version here: they move together."""
    wanted = {}
    for key, found in updates.items():
        version = tied_version(key, database[key].version, driver)
        fitting = [v for v in in_scope(key, found, request) if version in (None, driver_version(v))]
        if fitting:
            wanted[key] = fitting[0]
    return wanted


def driver_targets(database: Database, updates: Updates, request: Request, current: str) -> list[str]:
    """The versions that the driver may have afterwards, the best first. A kernel's module may force the last ones."""
    if request.version:
        return [request.version]
    parts = [
        key for key in updates if is_driver_proper(key) and tied_version(key, database[key].version, current) == current
    ]

    def of_branch(versions: Iterable[str]) -> list[str]:
        found = {version for version in map(driver_version, versions) if version and version != current}
        return sorted((version for version in found if branch_of(version) == branch_of(current)), key=version_key)

    asked = of_branch(version for key in parts for version in in_scope(key, updates[key], request))
    others = of_branch(update.version for key in parts for update in updates[key] if not update.pinned)
    return [*reversed(asked), current, *(version for version in others if version not in asked)]


def tied_version(key: str, version: str, driver: str | None) -> str | None:
    """The package's upstream version, if it is one that must have the driver's."""
    found = driver_version(version) if classify(key) == DRIVER and not is_precompiled(key) else None
    return None if is_accessory(key) and found != driver else found


def strays(before: Mapping[str, str], after: Mapping[str, str], driver: str, target: str) -> list[str]:
    """The parts of the driver that won't have its version. What is left over from another driver doesn't count."""
    parts = {key: tied_version(key, version, target) for key, version in after.items() if is_driver_proper(key)}
    left_over = {key for key in parts.keys() & before.keys() if driver != driver_version(before[key]) == parts[key]}
    return sorted(f"{key} {parts[key]}" for key in parts.keys() - left_over if parts[key] not in (None, target))


def goes_back(keys: Iterable[str], sources: Mapping[str, str]) -> set[str]:
    """Kernel, driver and toolkit, and what may need their exact versions: NVIDIA's others, and their siblings."""
    kinds = {key: classify(key) for key in keys}
    stack = {sources[key] for key, kind in kinds.items() if kind in GPU_STACK and key in sources}
    return {key for key, kind in kinds.items() if kind not in (None, CUDA_TOOLKIT) or sources.get(key) in stack}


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
