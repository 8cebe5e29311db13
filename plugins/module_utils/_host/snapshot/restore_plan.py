# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What it takes to return the host to its snapshot. Changes nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Sequence

from .. import families
from ..change import apt, boot, boot_choice, driver_files, guards, module_build, removal
from ..change.journal import Journal, read_journal
from ..change.problems import Problem
from ..change.removal import Database, Options
from ..dpkg import was_interrupted
from ..families import DRIVER, TOOLKIT, classify, precompiled_for
from ..kernel import installed_kernels, next_kernel
from ..system import System
from .store import DEPENDENCY, DRIVER_FILES, FOLDER, REMOVED, SavedPackage, Snapshot


@dataclass(frozen=True)
class RestorePlan:
    snapshot: Snapshot
    journal: Journal
    install: list[SavedPackage]
    half_done: list[SavedPackage]
    remove: list[str]  # of another driver, installed since
    changes: bool
    driver: bool
    problems: list[Problem]
    kernel: str | None = None  # to make GRUB's default, since the next one would have no module

    @property
    def reboot(self) -> bool:
        """As in a purge, no container may outlive the runtime that started it."""
        return self.driver or _has_toolkit(self.remove)

    @property
    def arguments(self) -> list[str]:
        return transaction(self.snapshot, self.install, self.remove)


def transaction(snapshot: Snapshot, install: Collection[SavedPackage], remove: Collection[str]) -> list[str]:
    flags = ["--allow-downgrades", "--no-install-recommends", "--purge"]
    return [*flags, "install", *(snapshot.path(p.deb or "") for p in install), *(f"{key}-" for key in remove)]


def to_install(snapshot: Snapshot, database: Database, kernels: Collection[str]) -> list[SavedPackage]:
    """The driver comes back at its exact versions. A dependency that is there stays at whatever version it has."""

    def wanted(saved: SavedPackage) -> bool:
        now = database.get(saved.key)
        if _is_for_removed_kernel(saved.key, kernels):
            return False
        if saved.role == DEPENDENCY:
            return now is None or not now.installed or now.needs_reinstall
        return saved.role == REMOVED and (
            now is None or not now.installed or now.broken or now.version != saved.version
        )

    return list(filter(wanted, snapshot.packages))


def uses_dkms(snapshot: Snapshot) -> bool:
    registered = any(path.startswith("/var/lib/dkms/") for path in snapshot.driver_files)
    return registered or families.uses_dkms(package.key for package in snapshot.packages)


def module_problems(
    system: System,
    snapshot: Snapshot,
    database: Database,
    kernel: str | None,
    served: Sequence[str],
    coming: Sequence[str] = (),
) -> list[Problem]:
    """Whether a restore gives this kernel a module. One that isn't `served` already is compiled as a trial.

    `coming` are debs that the host will have by then.
    """
    version = snapshot.driver_version
    if DRIVER not in snapshot.components or not version or kernel is None or kernel in served:
        return []
    headers, fix = f"linux-headers-{kernel}", _other_kernel_remedy(system, kernel, served)
    saved = [snapshot.path(package.deb) for package in snapshot.packages if package.deb]
    if not uses_dkms(snapshot):
        causes = ["the driver isn't one that DKMS builds"]
    elif not (module_build.has_headers(system, kernel) or any(f"/{headers}_" in deb for deb in (*coming, *saved))):
        causes, fix = [f"{kernel} has no headers"], f"Install {headers}. Or: {fix}"
    else:
        causes = module_build.trial_errors(
            system, version, kernel, [*_build_archives(system, snapshot, database), *coming]
        )
    if not causes:
        return []
    evidence = [f"the next kernel is {kernel}", f"the driver is saved for {', '.join(served) or 'no kernel'}", *causes]
    summary = "After a rollback, the kernel that will boot would have no NVIDIA module."
    return [Problem("rollback-no-module", summary, evidence, fix)]


def own_kernel(system: System, snapshot: Snapshot) -> str | None:
    """The newest kernel that the snapshot has a module for, if we can boot it."""
    installed = [kernel for kernel in installed_kernels(system) if kernel in snapshot.served_kernels]
    return installed[-1] if installed and boot_choice.may_choose(system) else None


def _other_kernel_remedy(system: System, kernel: str, served: Sequence[str]) -> str:
    installed = [other for other in served if other in installed_kernels(system)]
    if installed:
        return f"Make {installed[-1]} the boot loader's default, or remove the kernel {kernel}."
    if served:
        return f"Install linux-image-{served[-1]}, and make it the boot loader's default."
    return "Move the host to a driver that builds for this kernel, with `repair`."


def _build_archives(system: System, snapshot: Snapshot, database: Database) -> list[str]:
    """What a build needs from the snapshot, since the host no longer has it."""
    missing = to_install(snapshot, database, installed_kernels(system))
    names = [p.deb for p in missing if p.deb and (p.role == DEPENDENCY or module_build.holds_source(p.key))]
    if snapshot.runfile and not module_build.sources(system, snapshot.runfile):
        names.append(DRIVER_FILES)
    return [snapshot.path(name) for name in names]


def make_restore_plan(system: System, snapshot: Snapshot, options: Options) -> RestorePlan:
    database, journal = apt.read_database(system), read_journal(system)
    install = to_install(snapshot, database, installed_kernels(system))
    saved = {package.key for package in snapshot.packages}
    remove = [k for k in removal.targets(database, snapshot.components) if k not in saved and database[k].installed]
    begun = journal.operation not in (None, "restore") or not journal.finished
    lost = bool(snapshot.runfile) and not system.exists(driver_files.UNINSTALLER)
    blocked = any(map(system.exists, boot.OWN_FILES))
    changing = [*remove, *(package.key for package in install if package.role == REMOVED)]
    driver = (begun and journal.driver) or lost or blocked or any(classify(key) == DRIVER for key in changing)
    changes = begun or driver or bool(changing)
    if not changes:
        return RestorePlan(snapshot, journal, [], [], [], changes=False, driver=False, problems=[])

    problems = _package_problems(system, snapshot, database, install, remove, options, journal)
    kernel = None
    if driver:
        faults = module_problems(system, snapshot, database, next_kernel(system), snapshot.served_kernels)
        kernel = own_kernel(system, snapshot) if faults else None
        problems += [] if kernel else faults
        problems += guards.initramfs_space_problems(system) + boot.initramfs_problems(system)
    elif _has_toolkit(remove):
        problems += guards.next_boot_problems(system, list(database.values()))
    if lost or any(package.key not in database for package in install):
        problems += guards.data_space_problems(system, "/usr", 2 * snapshot.size, "the driver")
    half_done = [package for package in install if package.key in database and database[package.key].broken]
    return RestorePlan(snapshot, journal, install, half_done, remove, changes, driver, problems, kernel)


def _package_problems(
    system: System,
    snapshot: Snapshot,
    database: Database,
    install: list[SavedPackage],
    remove: list[str],
    options: Options,
    journal: Journal,
) -> list[Problem]:
    if not (install or remove):
        return []
    simulation = apt.simulate(system, transaction(snapshot, install, remove))
    further = [key for key in simulation.removed if key not in remove and key in database and database[key].installed]
    problems = removal.collateral_problems(further, (), options.allow_removal)
    if journal.dpkg_packages or apt.lock_holder(system):
        return problems
    problems += removal.dpkg_problems(database, was_interrupted(system), None)
    if simulation.error:
        fix = f"Install what apt names as missing, from a repository. The saved debs are under {FOLDER}."
        summary = "The saved packages no longer fit this host."
        problems.append(Problem("rollback-unavailable", summary, [simulation.error], fix))
    return problems


def _has_toolkit(keys: Collection[str]) -> bool:
    return any(classify(key) == TOOLKIT for key in keys)


def _is_for_removed_kernel(key: str, kernels: Collection[str]) -> bool:
    release = precompiled_for(key)
    return bool(release and kernels and release not in kernels)
