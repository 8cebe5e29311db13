# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The configuration that a snapshot keeps, and putting it back."""

from __future__ import annotations

import os
import stat
from typing import Collection, Sequence

from ..change import boot, survivors
from ..change.driver_files import lexists, walk
from ..dpkg import Package
from ..runtime import read_runtime
from ..system import System
from .store import SavedFile, Snapshot, sha256

RUNTIME, PACKAGE, OTHER = "runtime", "package", "other"

# Settings that are no conffiles: maintainer scripts write them, or people edit them under /usr.
_SETTINGS = {
    "toolkit": ("/etc/nvidia-container-runtime/*", "/etc/nvidia-container-toolkit/*"),
    "driver": (
        "/etc/nvidia-imex/*",
        "/usr/share/nvidia/nvswitch/*.cfg",
        "/usr/share/nvidia/nvlsm/*.conf",
    ),
}
_MODULE_SETTINGS = ("/etc/modprobe.d/*.conf", "/etc/modules-load.d/*.conf")
_UNIT_LINKS = (
    "/etc/systemd/system/nvidia*",
    "/etc/systemd/system/*.wants/nvidia*",
    "/etc/systemd/system/*.requires/nvidia*",
)


def survey(system: System, packages: Sequence[Package], components: Collection[str]) -> list[SavedFile]:
    roles = {}
    if "driver" in components:
        for path in _matches(system, _MODULE_SETTINGS):
            text = system.read_text(path) or ""
            # Links here are Debian's alternatives, which the packages set up again.
            if path not in boot.OWN_FILES and not system.readlink(path) and ("nvidia" in text or "nouveau" in text):
                roles[path] = OTHER
    for path in _matches(system, [pattern for component in components for pattern in _SETTINGS[component]]):
        roles.update(dict.fromkeys(walk(system, path) if system.is_dir(path) else [path], PACKAGE))
    roles.update(dict.fromkeys(unit_links(system), PACKAGE))
    roles.update({path: PACKAGE for package in packages for path in package.conffiles})
    roles.update(dict.fromkeys(filter(system.is_file, _matches(system, survivors.LICENCE)), OTHER))
    shared = read_runtime(system).config_files
    files = [describe(system, path, role) for path, role in roles.items() if path not in shared]
    files += [SavedFile(path, RUNTIME, sha256(system, path)) for path in shared if system.is_file(path)]
    return sorted(set(files), key=lambda file: file.path)


def unit_links(system: System) -> list[str]:
    """What `systemctl enable` and `mask` have made for NVIDIA's units."""
    return [path for path in _matches(system, _UNIT_LINKS) if system.readlink(path)]


def describe(system: System, path: str, role: str) -> SavedFile:
    link, status = system.readlink(path), system.stat(path)
    if link or status is None:
        return SavedFile(path, role, link=link)
    return SavedFile(path, role, sha256(system, path), None, stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)


def put_back(system: System, snapshot: Snapshot, links_before: Collection[str]) -> None:
    """Undo what purging and installing did. The runtime's files are merged on the controller instead."""
    for path in {*unit_links(system)} - {*links_before} - {file.path for file in snapshot.files}:
        system.remove(path)  # a maintainer script has enabled a service that was off
    for file in snapshot.files:
        if file.role == RUNTIME or (file.role == OTHER and lexists(system, file.path)):
            continue  # the purge leaves these, so any difference is somebody's later edit
        if describe(system, file.path, file.role) != file:
            _write(system, snapshot, file)


def _write(system: System, snapshot: Snapshot, file: SavedFile) -> None:
    if file.sha256 is None or system.readlink(file.path):
        system.remove(file.path)
    if file.link:
        os.makedirs(system.path(os.path.dirname(file.path)), exist_ok=True)
        os.symlink(file.link, system.path(file.path, follow=False))
    elif file.sha256:
        system.write_atomic(file.path, snapshot.content(system, file), file.mode)
        os.chown(system.path(file.path), file.uid, file.gid)


def _matches(system: System, patterns: Sequence[str]) -> list[str]:
    return [path for pattern in patterns for path in system.glob(pattern)]
