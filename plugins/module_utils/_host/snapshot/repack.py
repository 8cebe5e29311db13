# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Builds a deb from an installed package, for versions that no repository offers any more."""

from __future__ import annotations

import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

from ..change.driver_files import lexists
from ..dpkg import DATABASE_LIMIT, STATUS, Package, fields, read_file_list
from ..system import System

_INFO = "/var/lib/dpkg/info"
_LOCAL_FIELDS = ("Status", "Conffiles", "Config-Version", "Triggers-Pending", "Triggers-Awaited")
# Minimal images tell dpkg to leave these out.
_DISPENSABLE = re.compile(r"/usr/share/(doc|man|info|locale|lintian|groff|linda)(/|$)")


def control_file(status: str, package: Package) -> str:
    """The package's paragraph of dpkg's status file, less what describes this installation."""
    for stanza in status.split("\n\n"):
        found = fields(stanza) if f"Package: {package.name}\n" in stanza else {}
        if (found.get("Package"), found.get("Architecture")) == (package.name, package.arch):
            return "".join(f"{name}: {value}\n" for name, value in found.items() if name not in _LOCAL_FIELDS)
    raise LookupError(package.id)


def locations(system: System, package: Package) -> dict[str, str]:
    """Where each of the package's paths is on disk. Another package may have diverted it."""
    lines = (system.read_text("/var/lib/dpkg/diversions") or "").splitlines()
    diverted = {path: to for path, to, by in zip(lines[::3], lines[1::3], lines[2::3]) if by != package.name}
    return {path: diverted.get(path, path) for path in read_file_list(system, package) if path != "/."}


def missing_files(system: System, package: Package) -> list[str]:
    return [
        path
        for path, location in locations(system, package).items()
        if not lexists(system, location) and path not in package.conffiles and not _DISPENSABLE.match(path)
    ]


def repack(system: System, package: Package, target: str) -> None:
    present = {path: at for path, at in locations(system, package).items() if lexists(system, at)}
    with tempfile.TemporaryDirectory(dir=os.path.dirname(system.path(target))) as tree:
        os.chmod(tree, 0o755)
        _copy_files(system, present, tree)
        _copy_control(system, package, present, f"{tree}/DEBIAN")
        # Saving takes the node's time while it serves, so speed counts for more than size.
        system.check(["dpkg-deb", "--nocheck", "-Zgzip", "-z1", "--build", tree, system.path(target)], 1800)


def _copy_control(system: System, package: Package, present: dict[str, str], folder: str) -> None:
    os.mkdir(folder, 0o755)
    texts = {
        "control": control_file(system.read_text(STATUS, DATABASE_LIMIT) or "", package),
        "conffiles": "".join(f"{path}\n" for path in package.conffiles if path in present),
    }
    for name, text in texts.items():
        if text:
            Path(folder, name).write_text(text, encoding="utf-8")
    stem = package.id if system.exists(f"{_INFO}/{package.id}.list") else package.name
    for file in system.listdir(_INFO):
        owner, _dot, name = file.rpartition(".")
        if owner == stem and name not in ("list", "conffiles"):
            shutil.copy2(system.path(f"{_INFO}/{file}"), f"{folder}/{name}")


def _copy_files(system: System, present: dict[str, str], tree: str) -> None:
    parents = {str(parent) for path in present for parent in Path(path).parents}
    for path, location in sorted(present.items()):
        # /lib is a folder in the package, and a link on a host with a merged /usr.
        source, copy = system.path(system.resolve(location) if path in parents else location, follow=False), tree + path
        status = os.lstat(source)
        os.makedirs(copy if stat.S_ISDIR(status.st_mode) else os.path.dirname(copy), exist_ok=True)
        if not stat.S_ISDIR(status.st_mode):
            shutil.copyfile(source, copy, follow_symlinks=False)
        os.lchown(copy, status.st_uid, status.st_gid)
        shutil.copystat(source, copy, follow_symlinks=False)  # after the owner, whose change drops a setuid bit
