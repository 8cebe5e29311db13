# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The snapshot on disk: a manifest, and one folder with the files that it names.

Renaming the manifest into place is the only step that makes a snapshot exist or replaces one.
"""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from dataclasses import asdict, dataclass
from typing import Any

from ..system import MIB, HostError, System
from ..turn import STATE_FOLDER

FORMAT = 1
FOLDER = f"{STATE_FOLDER}/snapshot"
MANIFEST = f"{FOLDER}/manifest.json"
KERNEL_PAUSE = "/etc/apt/apt.conf.d/99zzz-gpuops-nvidia-snapshot"
KERNELS_KEPT = f"{KERNEL_PAUSE}-kernels"
DRIVER_FILES = "driver-files.tar.gz"
REMOVED, DEPENDENCY, KEPT = "removed", "dependency", "kept"


class Damaged(HostError):
    pass


class FormatNewer(HostError):
    pass


@dataclass(frozen=True)
class SavedPackage:
    key: str  # apt's name for it
    version: str
    role: str  # removed; dependency, which the purge orphans; or kept, which it marks manual
    auto: bool
    held: bool
    deb: str | None = None
    origin: str | None = None  # cache, repository or repacked


@dataclass(frozen=True)
class SavedFile:
    path: str
    role: str  # runtime; package, which the purge deletes; or other
    sha256: str | None = None  # with neither content nor link, the file didn't exist
    link: str | None = None
    mode: int = 0o644
    uid: int = 0
    gid: int = 0


@dataclass(frozen=True)
class Snapshot:
    created: str
    folder: str
    components: list[str]
    driver_version: str | None
    runfile: str | None
    kernel: str
    module_kernels: list[str]
    services: list[str]
    packages: list[SavedPackage]
    files: list[SavedFile]
    driver_files: list[str]
    checksums: dict[str, str]
    size: int

    @property
    def served_kernels(self) -> list[str]:
        """The kernels that need no build. Without any module to go by, the one that ran is as well off as it was."""
        return self.module_kernels or [self.kernel]

    def path(self, name: str) -> str:
        return f"{FOLDER}/{self.folder}/{name}"

    def content(self, system: System, file: SavedFile) -> bytes:
        content = system.read_bytes(self.path(f"files{file.path}"), 64 * MIB)
        if content is None or hashlib.sha256(content).hexdigest() != file.sha256:
            raise Damaged(f"The snapshot's copy of {file.path} is missing or altered.")
        return content


def parse_manifest(text: str) -> Snapshot:
    try:
        document = json.loads(text)
        if document["format"] > FORMAT:
            raise FormatNewer(f"{MANIFEST} has format {document['format']}; this release reads up to {FORMAT}.")
        body = document["snapshot"]
        if document["sha256"] != _digest(body) or not re.fullmatch(r"[\w-]+", body["folder"]):
            raise Damaged(f"{MANIFEST} doesn't match its own checksum.")
        packages = [SavedPackage(**entry) for entry in body["packages"]]
        return Snapshot(**{**body, "packages": packages, "files": [SavedFile(**entry) for entry in body["files"]]})
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Damaged(f"{MANIFEST} is not a snapshot's manifest: {error!r}") from error


def render_manifest(snapshot: Snapshot) -> str:
    body = asdict(snapshot)
    return json.dumps({"format": FORMAT, "sha256": _digest(body), "snapshot": body}, indent=1) + "\n"


def load(system: System) -> Snapshot | None:
    text = system.read_text(MANIFEST, 64 * MIB)
    return None if text is None else parse_manifest(text)


def load_intact(system: System) -> Snapshot | None:
    """The snapshot, once every file in it has matched its checksum."""
    snapshot = load(system)
    if snapshot:
        bad = [name for name, digest in snapshot.checksums.items() if sha256(system, snapshot.path(name)) != digest]
        if bad:
            raise Damaged(f"Missing or altered in {snapshot.path('')}: {', '.join(sorted(bad))}")
    return snapshot


def commit(system: System, snapshot: Snapshot) -> None:
    system.write_atomic(MANIFEST, render_manifest(snapshot), 0o600)
    sweep(system, keep=snapshot.folder)


def sweep(system: System, keep: str | None) -> None:
    """Delete what a replaced or interrupted snapshot left."""
    for name in system.listdir(FOLDER):
        if name != keep and system.is_dir(f"{FOLDER}/{name}"):
            shutil.rmtree(system.path(f"{FOLDER}/{name}"))


def sha256(system: System, path: str) -> str | None:
    digest = hashlib.sha256()
    with system.open(path) as file:
        if file is None:
            return None
        for chunk in iter(lambda: file.read(MIB), b""):
            digest.update(chunk)
    return digest.hexdigest()


def snapshot_paths(system: System) -> list[str]:
    """What a snapshot has on the host, also one that has lost its manifest."""
    return [path for path in (FOLDER, KERNEL_PAUSE, KERNELS_KEPT) if system.exists(path)]


def read_snapshot_summary(system: System) -> dict[str, Any] | None:
    """What the facts say of the snapshot. Values that a damaged or newer manifest doesn't give are None."""
    if not system.exists(MANIFEST):
        return None
    summary: dict[str, Any] = dict.fromkeys(("format", "created", "driver_version", "size"))
    try:
        document = json.loads(system.read_text(MANIFEST, 64 * MIB) or "")
        summary["format"] = document["format"]
        summary.update({key: document["snapshot"][key] for key in ("created", "driver_version", "size")})
    except (HostError, ValueError, KeyError, TypeError, RecursionError):
        pass
    return {**summary, "kernel_upgrades_paused": system.exists(KERNEL_PAUSE)}


def _digest(body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
