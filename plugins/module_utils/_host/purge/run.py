# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Applies a purge. Every step may be repeated, and the journal says when they must be."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from ..blacklist import follow_driver
from ..change import apt, boot, detached, driver_files, guards, removal, survivors
from ..change.guards import Preconditions
from ..change.journal import Journal, boot_id, exclusively
from ..change.problems import refuse
from ..change.removal import Options
from ..families import TOOLKIT
from ..runtime import read_runtime
from ..system import HostError, System
from .plan import PurgePlan, make_plan


def purge(system: System, options: Options, required: Preconditions, check_mode: bool) -> dict[str, Any]:
    refuse(guards.identity_problems(system, required.boot_id))
    if check_mode:
        return _report(system, _checked_plan(system, options, required))
    with exclusively(system):
        apt.take_turn(system, options.lock_timeout)
        plan = _checked_plan(system, options, required)
        if plan.changes:
            _apply(system, plan, options)
        return _report(system, plan)


def _checked_plan(system: System, options: Options, required: Preconditions) -> PurgePlan:
    plan = make_plan(system, options)
    problems = list(plan.problems)
    installed = [key for key in plan.removal.packages if plan.database[key].installed]
    if required.drained and (installed or plan.reboot_required):
        problems += guards.drain_problems(system, required.allow_host_processes)
    if required.runtime_reset and removal.targets({key: plan.database[key] for key in installed}, [TOOLKIT]):
        problems += guards.runtime_problems(read_runtime(system))
    refuse(problems)
    return plan


def _apply(system: System, plan: PurgePlan, options: Options) -> None:
    journal = plan.journal
    own_paths = [path for path in plan.runfile.paths if path not in plan.runfile.displaced] if plan.runfile else []
    journal = journal.begin(
        system,
        "purge",
        driver=plan.driver or (journal.driver and not journal.finished),
        reboot=plan.reboot_required,
        runfile_paths=sorted({*journal.runfile_paths, *own_paths}),
        kept_files={**survivors.read(system), **journal.kept_files},
    )
    if plan.unloads:
        boot.stop_daemons(system)
    for path in plan.boot_files:
        system.write_atomic(path, boot.OWN_FILES[path], 0o644)
    try:
        _uninstall_runfile(system, plan, journal)
        journal = _purge_packages(system, plan, journal, options)
    finally:
        survivors.put_back(system, journal.kept_files)
    if plan.driver:
        for path in plan.built_modules:
            system.remove(path)
        boot.index_modules(system, driver_files.kernels_of(plan.built_modules))
        boot.rebuild_initramfs(system)
        follow_driver(system)
    journal.finish(system)


def _uninstall_runfile(system: System, plan: PurgePlan, journal: Journal) -> None:
    if plan.runfile and not plan.journal.runfile_paths:
        detached.run(system, [driver_files.UNINSTALLER, "--silent"])
    elif plan.runfile:  # cut short before, it may have deleted what it needs itself
        detached.attempt(system, [driver_files.UNINSTALLER, "--silent"])
    for path in driver_files.unowned(system, journal.runfile_paths, plan.database.values()):
        system.remove(path)
        if path.startswith(("/var/lib/dkms/", "/usr/src/")):  # DKMS takes an empty folder for a broken module
            _remove_empty_folders(system, os.path.dirname(path))


def _remove_empty_folders(system: System, folder: str) -> None:
    with contextlib.suppress(OSError):
        while "nvidia" in folder:
            os.rmdir(system.path(folder))
            folder = os.path.dirname(folder)


def _purge_packages(system: System, plan: PurgePlan, journal: Journal, options: Options) -> Journal:
    going = plan.removal.packages
    unfinished = bool(journal.dpkg_packages)
    if going:
        _confirm(system, going, options)
        apt.mark(system, "manual", plan.removal.mark_manual)
        journal = journal.update(system, removing=going, dpkg_packages=sorted({*journal.dpkg_packages, *going}))
        apt.run(system, ["purge", *going], options.lock_timeout)
    if unfinished:
        detached.run(system, apt.CONFIGURE)
    return journal


def _confirm(system: System, going: list[str], options: Options) -> None:
    """Nothing goes unsimulated, even if another apt has been at work since the plan was made."""
    apt.wait_for_lock(system, options.lock_timeout)
    simulation = apt.simulate(system, ["purge", *going])
    further = sorted(simulation.removed - set(going))
    if simulation.error or further:
        raise HostError(f"apt no longer agrees with the plan: {simulation.error or f'it would also remove {further}'}")


def _report(system: System, plan: PurgePlan) -> dict[str, Any]:
    lines = [f"{key} {plan.database[key].version}" for key in plan.removal.packages]
    lines += [f"runfile {plan.runfile.version}"] if plan.runfile else []
    return {
        "changed": plan.changes,
        "packages": removal.names(plan.removal.packages),
        "marked_manual": plan.removal.mark_manual,
        "left_alone": plan.removal.left_alone,
        "runfile": plan.runfile.version if plan.runfile else None,
        "reset_runtime": plan.reset_runtime,
        "resumed": not plan.journal.finished,
        "reboot_required": plan.reboot_required,
        "boot_id": boot_id(system),
        "diff": {
            "before": "".join(f"{line}\n" for line in (*lines, *plan.built_modules)),
            "after": "".join(f"{path}\n" for path in plan.boot_files),
        },
    }
