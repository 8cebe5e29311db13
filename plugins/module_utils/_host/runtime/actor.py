# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Writes the files, restarts the daemons, and goes back if they don't work then."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import stat
from dataclasses import asdict, dataclass, field
from typing import Iterator

from ..redaction import redact_foreign
from ..system import HostError, System
from . import services
from .model import Problem, Runtime
from .transfer import decode, digest, encode

# Under /run, because a reboot restarts every daemon and so settles the debt.
_FOLDER = "/run/gpuops-nvidia"
PENDING = f"{_FOLDER}/runtime-pending.json"
_VERSION = 1


@dataclass(frozen=True)
class Write:
    path: str
    was: str  # the digest of what the plan rests on
    content: bytes | None  # None deletes
    mode: int  # for a new file


@dataclass
class Pending:
    """The restarts that are owed. It is stored before the first write, so a killed run is finished by the next."""

    services: list[str] = field(default_factory=list)
    reload_units: bool = False
    undo: dict[str, dict] = field(default_factory=dict)  # path: its old content and mode, and the new digest
    version: int = _VERSION


def read_pending(system: System) -> Pending:
    text = system.read_text(PENDING)
    try:
        record = json.loads(text or "{}")
        if record.get("version", _VERSION) > _VERSION:
            raise HostError(f"{PENDING} was written by a newer release of this collection. Use that release.")
        return Pending(**record)
    except (ValueError, TypeError, AttributeError) as error:
        raise HostError(f"{PENDING} is damaged. Restart the container runtime, then delete that file.") from error


@contextlib.contextmanager
def _locked(system: System) -> Iterator[None]:
    os.makedirs(system.path(_FOLDER), exist_ok=True)
    with open(system.path(f"{_FOLDER}/runtime.lock"), "a", encoding="ascii") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@dataclass(frozen=True)
class Actor:
    system: System
    runtime: Runtime
    timeout: float

    def apply(
        self, writes: list[Write], owed: Pending, restart: bool, toolkit_is_default: bool | None
    ) -> list[Problem]:
        with _locked(self.system):
            edited = [write.path for write in writes if digest(self.system.read_bytes(write.path)) != write.was]
            if edited:
                summary = "Something else changed the runtime's files during this task, so nothing was written."
                return [Problem("runtime-config-changed", summary, edited, "Run again once the other tool is done.")]
            pending = self._record(writes, owed)
            try:
                for write in writes:
                    self._put(write.path, write.content, write.mode)
                if restart and pending.services:
                    self._restart(pending, toolkit_is_default)
            except HostError as error:
                return [self._go_back(pending, restart, error)]
            if restart or not pending.services or not services.has_systemd(self.system):
                self.system.remove(PENDING)
            else:
                self._store(Pending(pending.services, pending.reload_units))  # later steps build on these files
        return []

    def _record(self, writes: list[Write], owed: Pending) -> Pending:
        pending = read_pending(self.system)
        pending.services = sorted({*pending.services, *owed.services})
        pending.reload_units |= owed.reload_units
        for write in writes:
            old = self.system.stat(write.path)
            pending.undo[write.path] = {
                "content": encode(self.system.read_bytes(write.path)),
                "mode": stat.S_IMODE(old.st_mode) if old else write.mode,
                "written": digest(write.content),
            }
        self._store(pending)
        return pending

    def _store(self, pending: Pending) -> None:
        self.system.write_atomic(PENDING, json.dumps(asdict(pending)), mode=0o600)

    def _put(self, path: str, content: bytes | None, mode: int) -> None:
        if content is None:
            self.system.remove(path)
        else:
            self.system.write_atomic(path, content, None if self.system.exists(path) else mode)

    def _restart(self, pending: Pending, toolkit_is_default: bool | None) -> None:
        if services.has_systemd(self.system):
            services.restart(self.system, self.runtime, pending.services, pending.reload_units, self.timeout)
            if self.runtime.service in pending.services:
                services.prove(self.system, self.runtime, toolkit_is_default, self.timeout)

    def _go_back(self, pending: Pending, restart: bool, cause: HostError) -> Problem:
        evidence = [redact_foreign(str(cause))]
        try:
            for path, old in reversed(list(pending.undo.items())):
                if digest(self.system.read_bytes(path)) == old["written"]:
                    self._put(path, decode(old["content"]), old["mode"])
            if restart:
                self._restart(pending, None)
                self.system.remove(PENDING)
            outcome = "Its files are as they were before."
        except HostError as error:
            evidence.append(redact_foreign(str(error)))
            outcome = "Going back to the old files failed too."
        logs = " ".join(f"-u {service}" for service in pending.services)
        return Problem(
            "runtime-change-failed",
            f"The container runtime could not be changed. {outcome}",
            evidence,
            f"Find the cause with `journalctl {logs}` on the node, correct it, and run again.",
        )
