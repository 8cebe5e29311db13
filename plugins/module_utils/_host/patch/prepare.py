# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""All of a patch that can be done while the node serves: the download, a trial build, and the way back."""

from __future__ import annotations

import hashlib

from .. import grub
from ..change import apt, module_build
from ..change.journal import boot_id, make_private_folder
from ..change.problems import Problem, refuse
from ..change.removal import Options
from ..dpkg import STATUS
from ..families import DRIVER, KERNEL, classify
from ..repair.rebuild import trial_problems
from ..snapshot import debs
from ..snapshot.restore_plan import module_problems
from ..system import HostError, System
from . import record
from .model import Change, Patch, Request
from .plan import make_patch, obstacles, replaced_packages, snapshot_at_risk
from .record import Record


def prepare(system: System, request: Request, options: Options, kernel: str | None) -> Record:
    basis = _basis(system, request)
    record.forget(system, keep_downloads=True)
    patch = make_patch(system, request, options)
    if kernel and patch.kernel != kernel:
        raise HostError(f"The kernel would be {patch.kernel} by now, and not the plan's {kernel}. Run again.")
    if not patch.has_work:
        record.forget(system)
        return Record(patch, basis)
    refuse(obstacles(system, patch))
    _download(system, patch)
    refuse(_trial_problems(system, patch))
    make_private_folder(system, record.OLD)
    debs.collect(system, replaced_packages(apt.read_database(system), patch), record.OLD)
    return Record(patch, basis).update(system)


def prepared(system: System, request: Request) -> Record | None:
    """It counts for as long as nothing on the host has changed that it was planned from."""
    earlier = record.read_record(system)
    return earlier if earlier and earlier.basis == _basis(system, request) else None


def _basis(system: System, request: Request) -> str:
    paths = [STATUS, grub.CONFIG, *system.glob("/etc/apt/*.d/*")]
    files = [(path, found.st_size, found.st_mtime_ns) for path in paths if (found := system.stat(path))]
    return hashlib.sha256(repr((request, files, boot_id(system))).encode()).hexdigest()


def _download(system: System, patch: Patch) -> None:
    """apt fetches only what the folder lacks, so a download that was cut off goes on."""
    make_private_folder(system, record.NEW)
    wanted = {path for item in patch.versions.items() for path in apt.cached(system, *item, record.NEW)}
    for path in set(system.glob(f"{record.NEW}/*")) - wanted:
        system.remove(path)
    if patch.versions and not (result := apt.download(system, patch.versions, record.NEW)).ok:
        raise HostError(f"apt cannot download the updates: {result.output[-2000:]}")


def _trial_problems(system: System, patch: Patch) -> list[Problem]:
    """Compiles the driver for the new kernel, and the saved one too if a rollback would have to."""
    snapshot = snapshot_at_risk(system, patch)
    if not (patch.builds or snapshot):
        return []
    parts = (change for change in patch.changes if _takes_part_in_build(change))
    coming = [path for part in parts if part.after for path in apt.cached(system, part.key, part.after, record.NEW)]
    problems = trial_problems(system, patch.driver, patch.kernel, coming) if patch.builds and patch.driver else []
    if snapshot:
        database = apt.read_database(system)
        problems += module_problems(system, snapshot, database, patch.kernel, snapshot.served_kernels, coming)
    return problems


def _takes_part_in_build(change: Change) -> bool:
    """The source, the headers, and what those newly need, such as a compiler."""
    kind = classify(change.key)
    if kind == KERNEL:
        return "-headers-" in change.key or "-kbuild" in change.key
    return module_build.holds_source(change.key) if kind == DRIVER else change.before is None
