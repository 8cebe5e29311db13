# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""All of a patch that can be done while the node serves: the download, a trial build, and the way back."""

from __future__ import annotations

import hashlib

from .. import grub
from ..change import apt, module_build
from ..change.journal import make_private_folder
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
from .transaction import arguments_for


def prepare(system: System, request: Request, options: Options, kernel: str | None) -> Record:
    """What is prepared already counts for as long as nothing that it was planned from has changed."""
    basis, earlier = _basis(system, request), record.read_record(system)
    if earlier and earlier.basis == basis:
        return earlier
    record.forget(system)
    patch = make_patch(system, request, options)
    if kernel and patch.kernel != kernel:
        raise HostError(f"The kernel would be {patch.kernel} by now, and not the plan's {kernel}. Run again.")
    if not patch.has_work:
        return Record(patch, basis)
    refuse(obstacles(system, patch))
    if patch.changes:
        apt.run(system, ["--download-only", *arguments_for(patch.changes)], options.lock_timeout, online=True)
    refuse(_trial_problems(system, patch))
    make_private_folder(system, record.DEBS)
    debs.collect(system, replaced_packages(apt.read_database(system), patch), record.DEBS)
    return Record(patch, basis).update(system)


def _basis(system: System, request: Request) -> str:
    paths = [STATUS, grub.CONFIG, *system.glob(f"{apt.LISTS}/*_*"), *system.glob("/etc/apt/*.d/*")]
    files = [(path, found.st_size, found.st_mtime_ns) for path in paths if (found := system.stat(path))]
    boot = system.read_value("/proc/sys/kernel/random/boot_id")
    return hashlib.sha256(repr((request, files, boot)).encode()).hexdigest()


def _trial_problems(system: System, patch: Patch) -> list[Problem]:
    """Compiles the driver for the new kernel, and the saved one too if a rollback would have to."""
    snapshot = snapshot_at_risk(system, patch)
    if not (patch.builds or snapshot):
        return []
    problems = []
    with apt.archives(system, {c.key: c.after for c in patch.changes if c.after and _takes_part_in_build(c)}) as coming:
        if patch.builds and patch.driver:
            problems += trial_problems(system, patch.driver, patch.kernel, coming)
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
