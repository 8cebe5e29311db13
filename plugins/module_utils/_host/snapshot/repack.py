# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Builds a deb from an installed package, for versions that no repository offers any more."""

from __future__ import annotations

import io
import os
import re
import tarfile
from typing import BinaryIO, Callable

from ..change.driver_files import lexists
from ..dpkg import DATABASE_LIMIT, STATUS, Package, fields, read_file_list
from ..system import System

_INFO = "/var/lib/dpkg/info"
_LOCAL_FIELDS = ("Status", "Conffiles", "Config-Version", "Triggers-Pending", "Triggers-Awaited")
# Minimal images tell dpkg to leave these out.
_DISPENSABLE = re.compile(r"/usr/share/(doc|man|info|locale|lintian|groff|linda)(/|$)")
_AR_HEADER_SIZE = 60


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
    with open(system.path(target), "wb") as deb:
        deb.write(b"!<arch>\n")
        _member(deb, "debian-binary", lambda: deb.write(b"2.0\n"))
        _member(deb, "control.tar.gz", lambda: _write_control(system, package, present, deb))
        _member(deb, "data.tar.gz", lambda: _write_data(system, present, deb))


def open_archive(file: BinaryIO) -> tarfile.TarFile:
    # Saving takes the node's time while it serves, so speed counts for more than size.
    return tarfile.open(name="", fileobj=file, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT)


def _member(deb: BinaryIO, name: str, write: Callable[[], object]) -> None:
    """An ar member of a size that is known only afterwards."""
    start = deb.tell()
    deb.write(b" " * _AR_HEADER_SIZE)
    write()
    size = deb.tell() - start - _AR_HEADER_SIZE
    deb.seek(start)
    deb.write(f"{name:<16}{0:<12}{0:<6}{0:<6}{100644:<8}{size:<10}`\n".encode())
    deb.seek(0, os.SEEK_END)
    deb.write(b"\n" * (size % 2))


def _write_control(system: System, package: Package, present: dict[str, str], deb: BinaryIO) -> None:
    texts = {
        "control": control_file(system.read_text(STATUS, DATABASE_LIMIT) or "", package),
        "conffiles": "".join(f"{path}\n" for path in package.conffiles if path in present),
    }
    with open_archive(deb) as archive:
        for name, text in texts.items():
            if text:
                entry = tarfile.TarInfo(f"./{name}")
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        stem = package.id if system.exists(f"{_INFO}/{package.id}.list") else package.name
        for file in system.listdir(_INFO):
            owner, _dot, name = file.rpartition(".")
            if owner == stem and name not in ("list", "conffiles"):
                archive.add(system.path(f"{_INFO}/{file}"), f"./{name}")


def _write_data(system: System, present: dict[str, str], deb: BinaryIO) -> None:
    parents = {os.path.dirname(path) for path in present}
    with open_archive(deb) as archive:
        # Links go last, as dpkg-deb has it, so that none is unpacked before its target.
        entries = []
        for path, location in present.items():
            # /lib is a folder in the package, and a link on a host with a merged /usr.
            source = system.resolve(location) if path in parents else location
            entries.append((system.path(source, follow=False), f".{path}"))
        for source, name in sorted(entries, key=lambda entry: (os.path.islink(entry[0]), entry[1])):
            archive.add(source, name, recursive=False)
