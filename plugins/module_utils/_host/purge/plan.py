# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the host and asks apt, to say what a purge would do. Changes nothing."""

from __future__ import annotations

from dataclasses import dataclass

from ..change import apt, boot, driver_files, guards, removal
from ..change.driver_files import Runfile
from ..change.journal import Journal, read_journal
from ..change.problems import Problem
from ..change.removal import Database, Options, Removal
from ..dpkg import was_interrupted
from ..driver import modules_loaded
from ..families import DRIVER, TOOLKIT, classify
from ..system import System


@dataclass(frozen=True)
class PurgePlan:
    database: Database
    journal: Journal
    removal: Removal
    runfile: Runfile | None
    built_modules: list[str]  # those that no package owns
    boot_files: list[str]
    driver: bool  # whether the kernel's side changes, and with it the initramfs
    unloads: bool  # whether the reboot is to end a loaded module
    reboot_required: bool
    reset_runtime: bool
    problems: list[Problem]

    @property
    def changes(self) -> bool:
        return bool(self.removal.packages or self.driver or not self.journal.finished)


def make_plan(system: System, options: Options) -> PurgePlan:
    database, journal = apt.read_database(system), read_journal(system)
    packages, problems = _plan_packages(system, database, journal, options)
    problems += removal.jetson_problems(database)
    with_driver = DRIVER in options.components
    runfile = driver_files.read_runfile(system) if with_driver else None
    installed = [key for key in packages.packages if database[key].installed]
    operator = driver_files.operator_has_driver(system)
    begun = not journal.finished
    host_driver = with_driver and bool(
        runfile or any(classify(key) == DRIVER for key in installed) or (begun and journal.driver)
    )

    modules, boot_files, loaded = [], [], False
    if with_driver and (host_driver or not operator):
        modules = driver_files.unowned(system, driver_files.module_files(system), database.values())
        boot_files = boot.missing_files(system, installed)
        # Once a purge has had its reboot, another wouldn't unload anything.
        loaded = journal.operation != "purge" and bool({"nvidia", *boot.RIVALS} & set(modules_loaded(system)))
        if not (runfile or begun):
            problems += _leftover_problems(system, database, installed)
    driver = bool(host_driver or modules or boot_files or loaded)
    if driver:
        problems += guards.initramfs_space_problems(system) + boot.initramfs_problems(system)
    # A container's shim calls the runtime that started it for as long as the container lives. No drain moves the pods
    # of DaemonSets, so only a reboot ends them all.
    removes_runtime = any(classify(key) == TOOLKIT for key in (*installed, *journal.removing))
    reboot = host_driver or loaded or removes_runtime or journal.reboot_owed(system)
    if reboot and not with_driver:
        problems += guards.next_boot_problems(system, list(database.values()))
    return PurgePlan(
        database=database,
        journal=journal,
        removal=packages,
        runfile=runfile,
        built_modules=modules,
        boot_files=boot_files,
        driver=driver,
        unloads=host_driver or loaded,
        reboot_required=reboot,
        reset_runtime=TOOLKIT in options.components and bool(installed or host_driver or begun or not operator),
        problems=problems,
    )


def _plan_packages(
    system: System, database: Database, journal: Journal, options: Options
) -> tuple[Removal, list[Problem]]:
    wanted = removal.targets(database, options.components, journal.removing)
    simulation = apt.simulate(system, ["purge", *wanted]) if wanted else apt.Simulation()
    plan = removal.plan_removal(database, wanted, simulation, options)
    problems = list(plan.problems)
    # Half-done packages are no fault while apt is at work on them, or where we will finish them ourselves.
    if wanted and not journal.dpkg_packages:
        faults = removal.dpkg_problems(database, was_interrupted(system), simulation.error)
        if faults and not apt.lock_holder(system):
            problems += faults
    return plan, problems


def _leftover_problems(system: System, database: Database, going: list[str]) -> list[Problem]:
    staying = driver_files.unowned(system, driver_files.telltales(system), (database[key] for key in going))
    if not staying:
        return []
    summary = "Parts of a driver belong to no known driver package and to no runfile, and would outlast the purge."
    fix = "Remove them with whatever installed them; `dpkg -S PATH` names a package."
    return [Problem("driver-leftovers", summary, staying, fix)]
