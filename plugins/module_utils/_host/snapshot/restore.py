# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Returns the host to its snapshot, without a network. Every step may be repeated."""

from __future__ import annotations

import os
import shutil
import tarfile
from typing import Any

from ..blacklist import follow_driver
from ..change import apt, boot, boot_choice, detached, driver_files, guards, module_build, proof, removal, survivors
from ..change.journal import boot_id, exclusively
from ..change.problems import Problem, Refused, refuse
from ..change.removal import Database, Options
from ..families import KERNEL, classify
from ..system import HostError, System
from . import files, store
from .restore_plan import RestorePlan, make_restore_plan, transaction, uses_dkms
from .store import DEPENDENCY, REMOVED, Snapshot


def rehearse_restore(system: System, options: Options) -> dict[str, Any]:
    report: dict[str, Any] = {"changed": False, "exists": system.exists(store.MANIFEST), "packages": [], "problems": []}
    if not report["exists"]:
        return report
    try:
        plan = make_restore_plan(system, _load(system), options)
    except Refused as refused:
        return {**report, "problems": refused.problems}
    packages = removal.names(package.key for package in plan.install)
    found = {"components": plan.snapshot.components, "packages": packages, "kernel": plan.kernel}
    return {**report, **found, "problems": plan.problems}


def restore(system: System, options: Options, expected_boot_id: str | None, check_mode: bool) -> dict[str, Any]:
    refuse(guards.identity_problems(system, expected_boot_id))
    if check_mode:
        plan = make_restore_plan(system, _load(system), options)
        refuse(plan.problems)
        return _report(system, plan)
    with exclusively(system):
        snapshot = _load(system)
        apt.take_turn(system, options.lock_timeout)
        plan = make_restore_plan(system, snapshot, options)
        refuse(plan.problems)
        if plan.changes:
            _apply(system, plan, options)
        return _report(system, plan)


def prove_restored(system: System, timeout: int) -> None:
    snapshot = _load(system, verify=False)
    if snapshot.driver_version:
        # A driver that stayed on the host is free to have moved on.
        version = snapshot.driver_version if "driver" in snapshot.components else None
        proof.prove_working(system, version, snapshot.services, timeout)


def _load(system: System, verify: bool = True) -> Snapshot:
    try:
        snapshot = store.load_intact(system) if verify else store.load(system)
    except store.FormatNewer as error:
        summary, fix = "A newer release wrote the snapshot.", "Roll back with that release of gpuops.nvidia."
        raise Refused([Problem("snapshot-format-newer", summary, [str(error)], fix)]) from error
    except store.Damaged as error:
        fix = f"Bring {store.FOLDER} back from a backup, or install the driver from a repository."
        raise Refused([Problem("snapshot-damaged", "The snapshot is damaged.", [str(error)], fix)]) from error
    if snapshot is None:
        fix = "Install the driver from a repository."
        raise Refused([Problem("snapshot-missing", "This host has no snapshot.", [f"no {store.MANIFEST}"], fix)])
    return snapshot


def _apply(system: System, plan: RestorePlan, options: Options) -> None:
    snapshot = plan.snapshot
    keys = sorted({*plan.journal.dpkg_packages, *plan.remove, *(package.key for package in plan.install)})
    resumed = plan.journal.operation == "restore" and not plan.journal.finished
    links = plan.journal.unit_links if resumed else files.unit_links(system)
    journal = plan.journal.begin(
        system, "restore", plan.driver, plan.reboot, dpkg_packages=keys, removing=[], runfile_paths=[], unit_links=links
    )
    if plan.kernel:
        boot_choice.pin(system, plan.kernel)
    survivors.put_back(system, journal.kept_files)
    if plan.half_done:  # apt cannot reinstall these, and a removal script may have undone part of them
        debs = [snapshot.path(package.deb or "") for package in plan.half_done]
        detached.run(system, ["dpkg", "--unpack", "--force-depends,confold", *debs])
    env = module_build.dpkg_environment(keys)
    if env and any(classify(package.key) == KERNEL for package in plan.install):
        # Headers call DKMS too, and Debian 12's takes a skipped build for a failure. So they come before the driver.
        tools = [package for package in plan.install if package.role == DEPENDENCY]
        apt.run(system, transaction(snapshot, tools, []), options.lock_timeout)
    if plan.install or plan.remove:
        apt.run(system, plan.arguments, options.lock_timeout, env=env)
    if plan.journal.dpkg_packages:
        detached.run(system, apt.CONFIGURE, env)
    database = apt.read_database(system)
    for path in (path for key in keys if key in database for path in database[key].conffiles):
        system.remove(f"{path}.dpkg-dist")  # the package's own version of a file that outlived the purge
    _restore_marks(system, snapshot, database)
    files.put_back(system, snapshot, links)
    if plan.driver:
        _restore_modules(system, snapshot)
        for path in boot.OWN_FILES:
            system.remove(path)
        boot.rebuild_initramfs(system)
        follow_driver(system)
    journal.finish(system)


def _restore_marks(system: System, snapshot: Snapshot, database: Database) -> None:
    saved = [package for package in snapshot.packages if package.key in database and database[package.key].installed]
    apt.mark(system, "auto", (p.key for p in saved if p.auto and not database[p.key].auto))
    apt.mark(system, "manual", (p.key for p in saved if not p.auto and database[p.key].auto))
    apt.select(system, {database[p.key].id: "hold" if p.held else "install" for p in saved if p.role == REMOVED})


def _restore_modules(system: System, snapshot: Snapshot) -> None:
    """A runfile's source comes with its files. For packages, saved modules only fill in where DKMS builds none."""
    if snapshot.runfile:
        _restore_driver_files(system, snapshot)
        detached.run(system, ["ldconfig"])
    if snapshot.driver_version and uses_dkms(snapshot):
        module_build.build(system, snapshot.driver_version, covered=snapshot.served_kernels)
    if not snapshot.runfile:
        _restore_driver_files(system, snapshot)


def _restore_driver_files(system: System, snapshot: Snapshot) -> None:
    """A runfile's files, and built modules that DKMS hasn't made again."""
    if not snapshot.driver_files:
        return
    kernels = [k for k in driver_files.kernels_of(snapshot.driver_files) if system.is_dir(f"/lib/modules/{k}")]
    built = {path.partition(".ko")[0] for path in driver_files.module_files(system)}  # however they are compressed
    with tarfile.open(system.path(snapshot.path(store.DRIVER_FILES))) as archive:
        for entry in archive:
            path = f"/{entry.name}"
            if path.partition(".ko")[0] not in built and {*driver_files.kernels_of([path])} <= {*kernels}:
                _extract(system, archive, entry, path)
    boot.index_modules(system, kernels)


def _extract(system: System, archive: tarfile.TarFile, entry: tarfile.TarInfo, path: str) -> None:
    target = system.path(path, follow=False)
    temporary = f"{target}.gpuops-new"
    os.makedirs(os.path.dirname(target), mode=0o755, exist_ok=True)
    system.remove(f"{path}.gpuops-new")
    source = archive.extractfile(entry) if entry.isfile() else None
    if source:
        with open(temporary, "wb") as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fchown(file.fileno(), entry.uid, entry.gid)
            os.fchmod(file.fileno(), entry.mode)
            os.fsync(file.fileno())
    elif entry.issym():
        os.symlink(entry.linkname, temporary)
    else:
        raise HostError(f"The snapshot holds {path}, which is neither a file nor a link.")
    os.replace(temporary, target)


def _report(system: System, plan: RestorePlan) -> dict[str, Any]:
    return {
        "changed": plan.changes,
        "packages": removal.names(package.key for package in plan.install),
        "reboot_required": plan.reboot or plan.journal.reboot_owed(system),
        "boot_id": boot_id(system),
        "saved_dir": plan.snapshot.path("files"),
        "diff": {
            "before": "".join(f"{key}\n" for key in plan.remove),
            "after": "".join(f"{package.key} {package.version}\n" for package in plan.install),
        },
    }
