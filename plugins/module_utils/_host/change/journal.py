# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a purge or restore has begun, kept on the node so that any later run can finish it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Iterator

from ..locks import locked
from ..system import MIB, HostError, System
from ..turn import STATE_FOLDER

FORMAT = 1
FOLDER = f"{STATE_FOLDER}/work"
JOURNAL = f"{FOLDER}/journal.json"
RUN_LOCK = "/run/gpuops-nvidia.lock"
COMMAND_LOCK = "/run/gpuops-nvidia-command.lock"  # outlives a module that was killed, as its dpkg does


@dataclass(frozen=True)
class Journal:
    operation: str | None = None  # the last one begun: purge, restore, repair or toolkit
    finished: bool = True
    driver: bool = False  # whether it concerns the driver, and not only the toolkit
    reboot_owed_by: str | None = None  # a boot ID, so that any reboot settles the debt
    dpkg_packages: list[str] = field(default_factory=list)  # of a transaction that hasn't succeeded yet
    removing: list[str] = field(default_factory=list)
    runfile_paths: list[str] = field(default_factory=list)
    kept_files: dict[str, dict[str, Any]] = field(default_factory=dict)
    unit_links: list[str] = field(default_factory=list)  # those from before a restore began
    move: dict[str, Any] = field(default_factory=dict)  # a change of version, as it was planned

    def reboot_owed(self, system: System) -> bool:
        return self.reboot_owed_by is not None and self.reboot_owed_by == boot_id(system)

    def update(self, system: System, **changes: Any) -> Journal:
        journal = replace(self, **changes)
        make_private_folder(system, FOLDER)
        system.write_atomic(JOURNAL, json.dumps({"format": FORMAT, **asdict(journal)}, indent=1) + "\n", 0o600)
        return journal

    def begin(self, system: System, operation: str, driver: bool, reboot: bool, **changes: Any) -> Journal:
        owed = boot_id(system) if reboot else self.reboot_owed_by
        changes = {"move": {}, **changes}
        return self.update(system, operation=operation, finished=False, driver=driver, reboot_owed_by=owed, **changes)

    def finish(self, system: System) -> Journal:
        return Journal(self.operation, True, self.driver, self.reboot_owed_by).update(system)


def read_journal(system: System) -> Journal:
    text = system.read_text(JOURNAL, 64 * MIB)
    if text is None:
        return Journal()
    try:
        document = json.loads(text)
        found = document.pop("format")
        if found > FORMAT:
            raise HostError(f"{JOURNAL} has format {found}. Continue with the newer release that wrote it.")
        return Journal(**document)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise HostError(f"{JOURNAL} is damaged ({error!r}). Delete it, run `dpkg --configure -a`, retry.") from error


def boot_id(system: System) -> str:
    return system.read_value("/proc/sys/kernel/random/boot_id") or "unknown"


@contextlib.contextmanager
def exclusively(system: System) -> Iterator[None]:
    """Wait for any earlier run, whose controller may be long gone, and keep later ones out."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with locked(system, RUN_LOCK):
        with locked(system, COMMAND_LOCK):
            pass
        yield


def make_private_folder(system: System, path: str) -> None:
    os.makedirs(system.path(STATE_FOLDER), mode=0o755, exist_ok=True)
    os.makedirs(system.path(path), mode=0o700, exist_ok=True)
    os.chmod(system.path(path), 0o700)
