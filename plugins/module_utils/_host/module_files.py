# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The NVIDIA kernel module on disk."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from .system import MIB, System
from .versions import DRIVER_VERSION, driver_version

MODULE_LIMIT = 256 * MIB  # unpacked

# Debian renames the module after its flavour.
_MODULE_NAME = r"nvidia(?:-(?:current|tesla|legacy|open|srv|\d{3}\w*))*\.ko(?:\.\w+)?"
_FOLDERS = ("updates/dkms", "updates", "extra", "kernel/nvidia*", "kernel/drivers/video")


def find_module(system: System, kernel: str) -> str | None:
    """The file that `modprobe nvidia` loads on that kernel."""
    base = f"/lib/modules/{kernel}"
    index = system.read_text(f"{base}/modules.dep", 16 * MIB) or ""
    indexed = [posixpath.join(base, line.partition(":")[0]) for line in index.splitlines() if "nvidia" in line]
    present = [path for folder in _FOLDERS for path in system.glob(f"{base}/{folder}/nvidia*.ko*")]
    for path in (*indexed, *present):
        if re.fullmatch(_MODULE_NAME, posixpath.basename(path)) and system.is_file(path):
            return path
    return None


def module_version(system: System, path: str) -> str | None:
    # The DRM module is built with the main one, has its version, and is a hundredth of its size.
    folder, name = posixpath.split(path)
    for candidate in (f"{folder}/{name.replace('.ko', '-drm.ko')}", path):
        if system.is_file(candidate):
            version = _version_inside(system, candidate) or _version_by_modinfo(system, candidate)
            if version:
                return version
    return None


def _version_inside(system: System, path: str) -> str | None:
    if path.endswith(".zst"):  # the standard library cannot unpack it
        return None
    with system.open(path) as file:
        stream: Any = file
        faults: tuple[type[Exception], ...] = (EOFError, OSError)
        if path.endswith(".xz"):
            import lzma

            stream, faults = lzma.LZMAFile(stream), (*faults, lzma.LZMAError)  # noqa: SIM115
        elif path.endswith(".gz"):
            import gzip
            import zlib

            stream, faults = gzip.GzipFile(fileobj=stream), (*faults, zlib.error)
        try:
            return _search(stream)
        except faults:
            return None


def _search(stream: Any) -> str | None:
    window = b"\0"
    for _megabyte in range(MODULE_LIMIT // MIB):
        chunk = stream.read(MIB)
        if not chunk:
            break
        window = window[-64:] + chunk
        found = re.search(rf"version=(?<!\wversion=)({DRIVER_VERSION})[\0\n]".encode(), window)
        if found:
            return found[1].decode()
    return None


def _version_by_modinfo(system: System, path: str) -> str | None:
    if not system.live:
        return None
    return driver_version(system.run(["modinfo", "-F", "version", path], timeout=10).stdout.strip())
