# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A patch from its download to its proof, kept on the node so that any later run can finish or undo it."""

from __future__ import annotations

import json
import shutil
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..change.journal import make_private_folder
from ..change.problems import Problem
from ..system import MIB, HostError, System
from ..turn import STATE_FOLDER
from .model import Change, Patch

FORMAT = 1
FOLDER = f"{STATE_FOLDER}/patch"
OLD, NEW = f"{FOLDER}/old", f"{FOLDER}/new"  # the debs of either way, so that neither needs apt's lists or a mirror
_RECORD = f"{FOLDER}/record.json"

PREPARED, BEGUN, INSTALLED, REVERTING, REVERTED = "prepared", "begun", "installed", "reverting", "reverted"


@dataclass(frozen=True)
class Record:
    patch: Patch
    basis: str  # a digest of what it was planned from
    stage: str = PREPARED
    boot_id: str = ""  # of the boot in which its packages last changed
    links: dict[str, str] = field(default_factory=dict)  # by which the driver's services were enabled

    @property
    def going_back(self) -> bool:
        return self.stage in (REVERTING, REVERTED)

    def update(self, system: System, **changes: Any) -> Record:
        record = replace(self, **changes)
        make_private_folder(system, FOLDER)
        system.write_atomic(_RECORD, json.dumps({"format": FORMAT, **asdict(record)}, indent=1) + "\n", 0o600)
        return record


def read_record(system: System) -> Record | None:
    text = system.read_text(_RECORD, 64 * MIB)
    if text is None:
        return None
    try:
        document = json.loads(text)
        if document.pop("format") > FORMAT:
            raise HostError(f"A newer release wrote {_RECORD}. Continue with that one.")
        patch = document.pop("patch")
        patch["changes"] = tuple(Change(**change) for change in patch["changes"])
        patch["withheld"] = patch["withheld"] and Problem(**patch["withheld"])
        return Record(Patch(**patch), **document)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise HostError(f"{_RECORD} is damaged ({error!r}). Delete it, run `dpkg --configure -a`, retry.") from error


def read_begun(system: System) -> Record | None:
    record = read_record(system)
    return record if record and record.stage != PREPARED else None


def forget(system: System, keep_downloads: bool = False) -> None:
    system.remove(_RECORD)
    folder = OLD if keep_downloads else FOLDER
    if system.exists(folder):
        shutil.rmtree(system.path(folder))
