# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Takes and discards the snapshot. The node is serving, so nothing here restarts or reloads anything."""

from __future__ import annotations

import contextlib
import os
import shutil
import tarfile
import tempfile
import time
from dataclasses import dataclass, replace
from typing import Any

from ..apt_config import read_config
from ..change import apt, boot, driver_files, guards, removal
from ..change.journal import exclusively, make_private_folder, read_journal
from ..change.problems import Problem, refuse
from ..change.removal import Options
from ..dpkg import Package
from ..driver import library_version, read_loaded
from ..families import DRIVER, TOOLKIT, classify
from ..kernel import next_kernel, on_disk_version, running_kernel
from ..purge.plan import PurgePlan, make_plan
from ..system import HostError, System
from ..unattended import BLACKLIST
from ..versions import kernel_key, same_version
from . import debs, files, kernel_pause, store
from .restore_plan import module_problems, uses_dkms
from .store import DEPENDENCY, KEPT, REMOVED, SavedFile, SavedPackage, Snapshot


@dataclass(frozen=True)
class Contents:
    """What a snapshot taken now would hold."""

    packages: list[SavedPackage]
    debs: dict[str, Package]
    files: list[SavedFile]
    driver_files: list[str]
    runfile: str | None


def rehearse(system: System, options: Options) -> dict[str, Any]:
    """What saving and then purging would do, and all that stands against it."""
    plan = make_plan(system, options)
    problems = list(plan.problems)
    if plan.changes:
        try:
            existing = store.load_intact(system)
            if existing is None:
                problems += _obstacles(system, plan, options)
            elif not _replaceable(existing, plan):
                problems += _coverage_problems(existing, plan) or _boot_problems(system, existing, plan)
            else:
                problems += _boot_problems(system, _describe(system, _survey(system, plan, options), options), plan)
        except (store.Damaged, store.FormatNewer) as error:
            problems.append(_unusable(error))
    return {
        "changed": False,
        "packages": removal.names(plan.removal.packages),
        "runfile": plan.runfile.version if plan.runfile else None,
        "left_alone": plan.removal.left_alone,
        "reset_runtime": plan.reset_runtime,
        "problems": problems,
    }


def way_back_problems(system: System, options: Options) -> list[Problem]:
    """Why a snapshot taken now couldn't be restored on the kernel that will boot."""
    plan = make_plan(system, options)
    return _boot_problems(system, _describe(system, _survey(system, plan, options), options), plan)


def save(system: System, options: Options, refresh: bool, check_mode: bool, pauses: bool = True) -> dict[str, Any]:
    with contextlib.nullcontext() if check_mode else exclusively(system):
        return _save(system, options, refresh, check_mode, pauses)


def discard(system: System, check_mode: bool) -> dict[str, Any]:
    present = store.snapshot_paths(system)
    if not check_mode:
        with exclusively(system):
            _end_unfinished(system, bool(present))
            system.remove(store.MANIFEST)
            if system.exists(store.FOLDER):
                shutil.rmtree(system.path(store.FOLDER))
            system.remove(store.KERNEL_PAUSE)
            system.remove(store.KERNELS_KEPT)
    return {"changed": bool(present), "diff": {"before": "".join(f"{path}\n" for path in present), "after": ""}}


def _end_unfinished(system: System, has_snapshot: bool) -> None:
    """Refuses while unfinished work may need the snapshot. Without one to use, a restore or move is given up."""
    journal = read_journal(system)
    if journal.finished:
        return
    if (journal.operation == "restore" or journal.move) and not _is_usable(system):
        journal.finish(system)
    elif has_snapshot:
        summary, fix = "The snapshot is this host's only way back.", "Finish that work, or restore the snapshot."
        refuse([Problem("snapshot-needed", summary, [f"a {journal.operation} is unfinished"], fix)])


def _is_usable(system: System) -> bool:
    try:
        return store.load_intact(system) is not None
    except store.Damaged:
        return False


def _save(system: System, options: Options, refresh: bool, check_mode: bool, pauses: bool) -> dict[str, Any]:
    take = _must_take(system, options, refresh, check_mode)
    snapshot = _describe(system, take, options) if take else store.load(system)
    patterns = kernel_pause.patterns(system, snapshot) if snapshot else []
    pause = pauses and system.read_text(store.KERNEL_PAUSE) != kernel_pause.render(patterns)
    warning = None
    if not check_mode:
        if take:
            _take(system, take, options)
        if pause:
            kernel_pause.write(system, patterns)
        if pauses and not {*patterns} <= {*read_config(system).values(BLACKLIST)}:
            warning = f"A later #clear in apt's configuration undoes {store.KERNEL_PAUSE}: kernel upgrades go on."
    added = [f"{package.key} {package.version}" for package in take.packages] if take else []
    return {
        "changed": bool(take or pause),
        "snapshot": store.read_snapshot_summary(system),
        "warning": warning,
        "diff": {"before": "", "after": "".join(f"{line}\n" for line in added + [store.KERNEL_PAUSE] * pause)},
    }


def _must_take(system: System, options: Options, refresh: bool, check_mode: bool) -> Contents | None:
    existing, fault = None, None
    try:
        existing = store.load_intact(system)
    except store.Damaged as error:
        fault = error
    except store.FormatNewer as error:
        refuse([_unusable(error)])
    if not check_mode and (refresh or not existing):
        apt.wait_for_lock(system, options.lock_timeout)
    plan = make_plan(system, options)
    may_replace = refresh and _replaceable(existing, plan)
    if fault and not may_replace:
        refuse([_unusable(fault)])
    if existing and not may_replace:
        refuse(_coverage_problems(existing, plan) or _boot_problems(system, existing, plan))
        return None
    contents = _survey(system, plan, options)
    if existing and not _differs(existing, contents):
        refuse(_boot_problems(system, existing, plan))
        return None
    unfit = [problem for problem in plan.problems if problem.id in ("dpkg-broken", "jetson-unsupported")]
    refuse(unfit + _obstacles(system, plan, options, contents))
    return contents


def _installed(plan: PurgePlan) -> list[str]:
    return [key for key in plan.removal.packages if plan.database[key].installed]


def _survey(system: System, plan: PurgePlan, options: Options) -> Contents:
    database, going = plan.database, plan.removal.packages
    orphans = apt.simulate(system, ["--auto-remove", "purge", *going]).removed if going else frozenset()
    roles = dict.fromkeys(plan.removal.mark_manual, KEPT)
    roles.update(dict.fromkeys(removal.rollback_dependencies(database, plan.removal, orphans), DEPENDENCY))
    roles.update(dict.fromkeys(_installed(plan), REMOVED))
    runfile_paths = plan.runfile.paths if plan.runfile else []
    return Contents(
        packages=[
            SavedPackage(key, database[key].version, role, database[key].auto, database[key].held)
            for key, role in sorted(roles.items())
        ],
        debs={key: database[key] for key, role in sorted(roles.items()) if role != KEPT},
        files=files.survey(system, [database[key] for key in going], options.components),
        driver_files=sorted({*runfile_paths, *plan.built_modules}),
        runfile=plan.runfile.version if plan.runfile else None,
    )


def _describe(system: System, contents: Contents, options: Options) -> Snapshot:
    """The manifest of these contents, less what only saving them tells."""
    version = library_version(system) or (read_loaded(system).version if driver_files.telltales(system) else None)
    modules = {
        kernel: on_disk_version(system, kernel, list(contents.debs.values()))
        for kernel in driver_files.kernels_of(driver_files.module_files(system))
    }
    fitting = [kernel for kernel, found in modules.items() if same_version(found or "", version or "")]
    return Snapshot(
        created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        folder="",
        components=sorted(options.components),
        driver_version=version,
        runfile=contents.runfile,
        kernel=running_kernel(system) or "",
        module_kernels=sorted(fitting, key=kernel_key),
        services=boot.active_daemons(system),
        packages=contents.packages,
        files=contents.files,
        driver_files=contents.driver_files,
        checksums={},
        size=0,
    )


def _differs(snapshot: Snapshot, now: Contents) -> bool:
    packages = [replace(package, deb=None, origin=None) for package in snapshot.packages]
    saved = (packages, snapshot.files, snapshot.driver_files, snapshot.runfile)
    return saved != (now.packages, now.files, now.driver_files, now.runfile)


def _obstacles(system: System, plan: PurgePlan, options: Options, contents: Contents | None = None) -> list[Problem]:
    if not plan.journal.finished:
        evidence = [f"a {plan.journal.operation} is unfinished, and there is no snapshot from before it"]
        fix = "Finish it with the role host_driver_purge. There is no way back but to install the driver anew."
        return [Problem("rollback-unavailable", "The host is no longer whole.", evidence, fix)]
    contents = contents or _survey(system, plan, options)
    sizes = [package.installed_size for package in contents.debs.values()]
    size = sum(sizes) + max(sizes, default=0)  # a package that is repacked is copied first
    size += sum(os.lstat(system.path(path, follow=False)).st_size for path in contents.driver_files)
    space = guards.data_space_problems(system, store.FOLDER, size, "the snapshot")
    unbootable = _boot_problems(system, _describe(system, contents, options), plan)
    return space + debs.availability_problems(system, contents.debs) + unbootable


def _boot_problems(system: System, snapshot: Snapshot, plan: PurgePlan) -> list[Problem]:
    """Whether the kernel that a restore would boot gets a module. Once the purge has begun, it is too late to ask."""
    if not (plan.journal.finished and (plan.runfile or any(classify(key) == DRIVER for key in _installed(plan)))):
        return []
    kernels = dict.fromkeys((next_kernel(system), next_kernel(system, after_that=True)))
    if not read_loaded(system).version:
        kernels.pop(running_kernel(system), None)  # it has no driver to lose, and the change may be its cure
    served = snapshot.module_kernels if uses_dkms(snapshot) else snapshot.served_kernels
    return [p for kernel in kernels for p in module_problems(system, snapshot, plan.database, kernel, served)]


def _replaceable(snapshot: Snapshot | None, plan: PurgePlan) -> bool:
    """Not in the middle of a purge or after one: the snapshot is then the only copy of what went."""
    if not (plan.journal.finished and (plan.runfile or _installed(plan))):
        return False
    saved = {classify(p.key) for p in snapshot.packages if p.role == REMOVED} if snapshot else set()
    saved |= {DRIVER} if snapshot and snapshot.runfile else set()
    on_host = {classify(key) for key, package in plan.database.items() if package.installed}
    return saved & {DRIVER, TOOLKIT} <= on_host | ({DRIVER} if plan.runfile else set())


def _coverage_problems(snapshot: Snapshot, plan: PurgePlan) -> list[Problem]:
    going = {classify(key) for key in _installed(plan)} | ({DRIVER} if plan.runfile else set())
    lacking = [kind for kind in (DRIVER, TOOLKIT) if kind in going and kind not in snapshot.components]
    if not lacking:
        return []
    evidence = [f"the snapshot of {snapshot.created} has only the {' and '.join(snapshot.components)}"]
    fix = "Discard the snapshot, and with it that way back, so that a new one is taken."
    summary = f"The existing snapshot couldn't bring the {lacking[0]} back."
    return [Problem("rollback-unavailable", summary, evidence, fix)]


def _unusable(error: HostError) -> Problem:
    fix = "Use the release that wrote it. Or, while the host driver is still whole, discard it and save again."
    return Problem("rollback-unavailable", "The existing snapshot can't be used.", [str(error)], fix)


def _take(system: System, contents: Contents, options: Options) -> None:
    make_private_folder(system, store.FOLDER)
    if not system.exists(store.MANIFEST):
        store.sweep(system, keep=None)
    name = os.path.basename(tempfile.mkdtemp(prefix="data-", dir=system.path(store.FOLDER)))
    folder = f"{store.FOLDER}/{name}"
    try:
        origins = _fill(system, contents, folder)
        paths = driver_files.walk(system, folder)
        for path in paths:
            _flush(system, path)
    except BaseException:
        shutil.rmtree(system.path(folder), ignore_errors=True)
        raise
    packages = [
        replace(p, deb=f"debs/{debs.file_name(contents.debs[p.key])}", origin=origins[p.key]) if p.key in origins else p
        for p in contents.packages
    ]
    snapshot = replace(
        _describe(system, contents, options),
        folder=name,
        packages=packages,
        checksums={path[len(folder) + 1 :]: store.sha256(system, path) or "" for path in paths},
        size=sum(os.path.getsize(system.path(path)) for path in paths),
    )
    store.commit(system, snapshot)
    journal = read_journal(system)
    if journal.operation and (contents.packages or contents.runfile):
        journal.update(system, operation=None)  # what was done before the snapshot is nothing to undo


def _fill(system: System, contents: Contents, folder: str) -> dict[str, str]:
    for part in ("debs", "files"):
        os.mkdir(system.path(f"{folder}/{part}"), 0o700)
    for file in contents.files:
        if file.sha256:
            copy = f"{folder}/files{file.path}"
            os.makedirs(system.path(os.path.dirname(copy)), exist_ok=True)
            shutil.copy(system.path(file.path), system.path(copy))  # with its mode, which a restore reads
            if store.sha256(system, copy) != file.sha256:
                raise HostError(f"{file.path} changed while it was being saved. Run again.")
    if contents.driver_files:
        target = system.path(f"{folder}/{store.DRIVER_FILES}")
        with tarfile.open(target, "w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as archive:
            for path in contents.driver_files:
                archive.inodes.clear()  # type: ignore[attr-defined]  # no hard links: each entry must stand alone
                archive.add(system.path(path, follow=False), path, recursive=False)
    return debs.collect(system, contents.debs, f"{folder}/debs")


def _flush(system: System, path: str) -> None:
    with open(system.path(path), "rb") as file:
        os.fsync(file.fileno())
