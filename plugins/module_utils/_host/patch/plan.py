# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the host and asks apt, to say what a patch would do. Changes nothing."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterator, Mapping

from ..blacklist import withheld_by_user
from ..change import apt, boot, boot_choice, guards, headers, removal
from ..change.journal import read_journal
from ..change.problems import Problem, refuse
from ..change.removal import Database, Options
from ..dpkg import was_interrupted
from ..driver import library_version, read_loaded
from ..families import DRIVER, classify, is_accessory
from ..kernel import installed_kernels, running_kernel
from ..snapshot import debs, store
from ..snapshot.restore_plan import own_kernel, uses_dkms
from ..system import MIB, HostError, System
from ..updates import Updates, read_updates, reboot_request
from ..versions import DRIVER_VERSION, branch_of
from . import record, selection
from .choice import Best, choose
from .model import REBOOT, Patch, Request
from .transaction import Choice, Simulator, unresolvable

_SMALLEST_KERNEL = 64 * MIB


def make_patch(system: System, request: Request, options: Options) -> Patch:
    """From apt's lists as they are. Raises Refused if the host can't be patched."""
    database, library, running = apt.read_database(system), library_version(system), running_kernel(system) or ""
    refuse(_state_problems(system, database, request))
    installed = headers.installed_versions(database)
    updates = {} if request.scope == REBOOT else read_updates(system, installed)
    names = removal.names(installed)
    staying = selection.kept_by_user(database, updates, withheld_by_user(system, names), request.packages)
    if chosen := boot_choice.users_kernel(system):
        staying.update(dict.fromkeys(filter(selection.brings_kernel, installed), f"you have GRUB boot {chosen}"))
    snapshot = saved_driver(system)
    simulator = Simulator(
        system, database, options, library, request.scope != REBOOT, bool(snapshot and uses_dkms(snapshot))
    )
    asked = selection.wanted_versions(database, updates, request, library)
    wanted = {key: version for key, version in asked.items() if key not in staying}
    targets = selection.driver_targets(database, updates, request, library) if library else [None]
    best = choose(simulator, Choice(wanted, list(staying), None, chosen), targets, bool(request.version))
    found = best.transaction
    patch = Patch(
        kernel_before=running,
        kernel=found.kernel,
        driver_before=library,
        driver=found.driver,
        changes=tuple(found.changes),
        kept=_kept(updates, request, staying, best),
        auto=tuple(found.auto),
        builds=found.builds,
        withheld=best.withheld,
    )
    return replace(patch, reboot=tuple(_reboot_reasons(system, patch, request)), boot_notes=_boot_notes(system, patch))


def obstacles(system: System, patch: Patch) -> list[Problem]:
    """What the host lacks for this patch."""
    problems = []
    new = [
        kernel
        for kernel in selection.kernels_in(c.key for c in patch.changes)
        if kernel not in installed_kernels(system)
    ]
    if new:
        sizes = (system.stat(path) for path in system.glob(f"/boot/*-{patch.kernel_before}"))
        size = max(sum(found.st_size for found in sizes if found), _SMALLEST_KERNEL)
        tight = guards.space_problems(system, "/boot", size * len(new) + size // 2, "a new kernel")
        problems += [
            replace(problem, fix=f"{problem.fix} `apt-get autoremove` takes old kernels.") for problem in tight
        ]
    if new or moves_driver(patch) or patch.builds:
        problems += guards.initramfs_space_problems(system) + boot.initramfs_problems(system)
    if patch.changes:
        download, growth = apt.sizes(system, apt.arguments(patch.versions, patch.removed))
        replaced = replaced_packages(apt.read_database(system), patch)
        saved = sum(package.installed_size for package in replaced.values())
        problems += guards.data_space_problems(system, record.FOLDER, download + saved, "the updates and the way back")
        problems += guards.data_space_problems(system, "/usr", download + saved + growth, "the updates")
        problems += debs.availability_problems(system, replaced)
    snapshot = snapshot_at_risk(system, patch)
    if snapshot and not uses_dkms(snapshot):
        evidence = [
            f"the saved driver has no module for {patch.kernel}",
            "we can't make this host boot an older kernel",
        ]
        fix = "Give up the way back with `discard_snapshots`, or put the kernel on hold."
        problems.append(Problem("rollback-no-module", "The new kernel would end the rollback.", evidence, fix))
    return problems


def moves_driver(patch: Patch) -> bool:
    replaced = (change.key for change in patch.changes if change.before and not selection.brings_kernel(change.key))
    return bool(patch.driver) and any(classify(key) == DRIVER and not is_accessory(key) for key in replaced)


def replaced_packages(database: Database, patch: Patch) -> Database:
    return {change.key: database[change.key] for change in patch.undone if change.before}


def saved_driver(system: System) -> store.Snapshot | None:
    try:
        snapshot = store.load(system)
    except store.Damaged:
        return None
    return snapshot if snapshot and DRIVER in snapshot.components and snapshot.driver_version else None


def snapshot_at_risk(system: System, patch: Patch) -> store.Snapshot | None:
    """One that a rollback could only restore on the new kernel."""
    snapshot = saved_driver(system)
    if not snapshot or patch.kernel in (patch.kernel_before, *snapshot.served_kernels):
        return None
    return None if own_kernel(system, snapshot) else snapshot


def _state_problems(system: System, database: Database, request: Request) -> list[Problem]:
    if request.version and not re.fullmatch(DRIVER_VERSION, request.version):
        raise HostError(f"{request.version!r} is not a full driver version, such as '580.105.08'.")
    problems = [] if apt.lock_holder(system) else removal.dpkg_problems(database, was_interrupted(system), None)
    if not (journal := read_journal(system)).finished:
        summary = "Other work on the driver is unfinished."
        problems.append(Problem("work-unfinished", summary, [f"a {journal.operation}"], "Finish it, or roll back."))
    if unknown := sorted(set(request.packages) - set(removal.names(headers.installed_versions(database)))):
        evidence = [f"gpu_patch_packages names {name}, which isn't installed" for name in unknown]
        problems.append(replace(unresolvable(evidence), fix="Give the exact names of installed packages."))
    return problems


def _kept(updates: Updates, request: Request, staying: Mapping[str, str], best: Best) -> dict[str, str]:
    found = best.transaction

    def reason(key: str) -> str:
        if best.kernel_stays and selection.brings_kernel(key):
            return best.kernel_stays.summary
        if classify(key) != DRIVER or not found.driver:
            return "its update needs a package that stays"
        if request.version:
            return f"gpu_host_driver_version is {request.version}"
        return f"not every part of the driver can follow within the branch {branch_of(found.driver)}"

    due = {key for key, offered in updates.items() if any(selection.is_due(key, u, request) for u in offered)}
    return {key: staying.get(key) or reason(key) for key in sorted(due - {change.key for change in found.changes})}


def _reboot_reasons(system: System, patch: Patch, request: Request) -> Iterator[str]:
    keys, loaded = [change.key for change in patch.changes], read_loaded(system).version
    if request.scope == REBOOT:
        yield "the scope is reboot"
    if patch.kernel != patch.kernel_before:
        yield f"the kernel {patch.kernel} is newer than the running one"
    elif patch.kernel in selection.kernels_in(keys):
        yield "the running kernel is replaced"
    if patch.driver != patch.driver_before or (moves_driver(patch) and patch.kernel == patch.kernel_before):
        yield "the driver moves"
    elif patch.driver and loaded and loaded != patch.driver:
        yield f"the loaded module is {loaded}, and the library {patch.driver}"
    if any(selection.is_runtime(apt.name_of(key)) for key in keys):
        yield "the kubelet or the container runtime moves"
    if asked := reboot_request(system):
        yield asked


def _boot_notes(system: System, patch: Patch) -> tuple[str, ...]:
    if patch.kernel == patch.kernel_before:
        return ()
    new, old = patch.kernel, patch.kernel_before
    if not boot_choice.may_choose(system):
        cause = "You have chosen GRUB's default" if boot_choice.has_grub(system) else "The host has no GRUB"
        back = "Going back removes it." if new not in installed_kernels(system) else f"There is no way back to {old}."
        return (f"{cause}, so {new} can't be booted just once. {back}",)
    pin = f"{boot_choice.PIN} sets GRUB_DEFAULT until the GPUs are proven."
    if obstacle := boot_choice.once_obstacle(system):
        return (pin, f"{new} can't be booted just once: {obstacle}. If it doesn't start, choose {old} at the console.")
    return (pin, f"{new} is booted once, and {old} stays the default until then.")
