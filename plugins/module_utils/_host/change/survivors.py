# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Files that a package takes along when it is purged, though the host still needs them."""

from __future__ import annotations

import stat
from typing import Any, Mapping

from ..system import System

# A vGPU licence has to outlive its driver.
LICENCE = ("/etc/nvidia/gridd.conf", "/etc/nvidia/ClientConfigToken/*")
_DOCKER = "/etc/docker/daemon.json"  # nvidia-docker2 owns all of it


def read(system: System) -> dict[str, dict[str, Any]]:
    """In a form for the journal, so that they outlive a killed run too."""
    kept = {}
    for path in (path for pattern in (_DOCKER, *LICENCE) for path in system.glob(pattern)):
        content, status = system.read_bytes(path), system.stat(path)
        if content is not None and status:
            kept[path] = {"hex": content.hex(), "mode": stat.S_IMODE(status.st_mode)}
    return kept


def put_back(system: System, kept: Mapping[str, Mapping[str, Any]]) -> None:
    for path, file in kept.items():
        if not system.exists(path):
            system.write_atomic(path, bytes.fromhex(file["hex"]), file["mode"])
