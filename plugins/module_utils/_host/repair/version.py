# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Brings the packaged driver, with Fabric Manager, to a version: from another, or from none."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from typing import Mapping

from ..change import apt, boot, detached, driver_files, module_build, proof, removal
from ..change.journal import Journal
from ..change.problems import Problem
from ..change.removal import Options
from ..dpkg import was_interrupted
from ..families import DRIVER, KERNEL, classify, is_driver_proper, uses_dkms
from ..kernel import next_kernel
from ..snapshot.files import unit_links
from ..system import System
from ..versions import driver_version
from .counterparts import Move, candidates, plan_move, tied_packages
from .first_install import boot_files, plan_install
from .rebuild import install_headers, trial_problems, try_build

_FIX = "Run `apt-get update`, add a repository that has it, or choose a version that `apt-cache madison` lists."


def plan_version(system: System, journal: Journal, target: str, options: Options) -> tuple[Move, list[Problem]]:
    database = apt.read_database(system)
    if journal.move and not journal.finished and journal.move["target"] == target:
        return Move(**journal.move["packages"]), []  # what it started from can no longer be read
    runfile = driver_files.read_runfile(system)
    packaged = any(is_driver_proper(key) and package.installed for key, package in database.items())
    broken = [] if journal.dpkg_packages or apt.lock_holder(system) else _dpkg_problems(system, database)
    if options.install_as and not (runfile or packaged):
        move, problems = plan_install(system, database, target, options.install_as)
        return move, broken + (problems or _simulate(system, move, target, options))
    if runfile or not packaged:
        fix = "Change it the way it was installed, or migrate the node."
        return Move(), [Problem("driver-not-packaged", "Only a driver from apt can be moved.", ["no such driver"], fix)]
    tied = tied_packages(database, target)
    if not tied:
        return Move(), []
    names = [name for key in tied for name in candidates(key, driver_version(database[key].version), target)]
    move = plan_move(database, target, apt.read_offers(system, names))
    problems = removal.held_problems(database, tied, options.release_holds) + broken
    if move.unavailable or not move.install:
        return move, [*problems, unavailable(target, move.unavailable or tied)]
    faults = _simulate(system, move, target, options)
    move, faults = (move, faults) if faults else _with_trial(system, move, target)
    return move, problems + faults


def unavailable(target: str, keys: list[str]) -> Problem:
    return Problem("driver-version-unavailable", f"No repository has every needed package at {target}.", keys, _FIX)


def enabled_units(system: System) -> dict[str, str]:
    return {path: system.readlink(path) or "" for path in unit_links(system)}


def enable_again(system: System, links: Mapping[str, str]) -> None:
    """NVIDIA's Fabric Manager package doesn't enable its service."""
    for path, unit in links.items():
        if not driver_files.lexists(system, path) and system.exists(os.path.join(os.path.dirname(path), unit)):
            os.makedirs(system.path(os.path.dirname(path)), exist_ok=True)
            os.symlink(unit, system.path(path, follow=False))


def download_version(system: System, move: Move, target: str, options: Options) -> None:
    with apt.pinned(system, target) as pins:
        apt.run(system, [*pins, "--download-only", *_arguments(system, move)], options.lock_timeout, online=True)
    install_headers(system, move.headers, options.lock_timeout, download_only=True)


def try_downloaded(system: System, move: Move, target: str) -> list[Problem]:
    """Compiles the module of a first install. Headers, DKMS and compiler come from apt's cache, too."""
    kernel = next_kernel(system)
    if not (move.first and kernel and uses_dkms(move.install)):
        return []
    with apt.pinned(system, target) as pins:
        coming = apt.simulate(system, [*pins, *_arguments(system, move)], online=True).versions
    tools = {
        key: version for key, version in coming.items() if classify(key) != DRIVER or module_build.holds_source(key)
    }
    return trial_problems(
        system, target, kernel, sorted(deb for item in tools.items() for deb in apt.cached(system, *item))
    )


def apply_version(system: System, journal: Journal, move: Move, target: str, options: Options) -> None:
    begun = journal.move if journal.move and not journal.finished else {}
    links = begun.get("links", enabled_units(system))
    env = module_build.dpkg_environment(move.install)
    download_version(system, move, target, options)  # a mirror that fails now leaves the old driver whole
    with apt.pinned(system, target) as pins:
        journal = journal.begin(
            system,
            "repair",
            driver=True,
            reboot=True,
            dpkg_packages=sorted({*journal.dpkg_packages, *move.install, *move.remove}),
            move={"target": target, "packages": asdict(move), "links": links},
        )
        boot.stop_daemons(system)
        apt.run(system, [*pins, *_arguments(system, move)], options.lock_timeout, online=True, env=env)
    detached.run(system, apt.CONFIGURE, env)
    apt.mark(system, "auto", move.auto)
    apt.mark(system, "hold", move.hold)
    if move.first:
        _ready_first_boot(system)
    enable_again(system, links)
    install_headers(system, move.headers, options.lock_timeout)  # only now: they make DKMS build what it has
    if uses_dkms(move.install):
        module_build.build(system, target)
    boot.rebuild_initramfs(system)
    journal.finish(system)


def _ready_first_boot(system: System) -> None:
    for path, text in boot_files(system).items():
        os.makedirs(system.path(os.path.dirname(path)), exist_ok=True)
        system.write_atomic(path, text, 0o644)
    for service in proof.needed_services(system):
        system.check(["systemctl", "--no-reload", "enable", service], 60)


def _dpkg_problems(system: System, database: removal.Database) -> list[Problem]:
    return removal.dpkg_problems(database, was_interrupted(system), None)


def _simulate(system: System, move: Move, target: str, options: Options) -> list[Problem]:
    with apt.pinned(system, target) as pins:
        simulation = apt.simulate(system, [*pins, *_arguments(system, move)], online=True)
    if simulation.error:
        return [Problem("driver-version-unavailable", f"apt cannot install {target}.", [simulation.error], _FIX)]
    # A new kernel would boot next, and a rollback would have no module for it.
    kernels = [key for key in simulation.installed if classify(key) == KERNEL and key.startswith("linux-image")]
    further = [key for key in simulation.removed if classify(key) != DRIVER]
    return removal.collateral_problems(further, kernels, options.allow_removal)


def _with_trial(system: System, move: Move, target: str) -> tuple[Move, list[Problem]]:
    kernel = next_kernel(system)
    if not (kernel and uses_dkms(move.install)):
        return move, []
    sources = {key: version for key, version in move.install.items() if module_build.holds_source(key)}
    needed, problems = try_build(system, target, kernel, sources)
    return replace(move, headers=needed), problems


def _arguments(system: System, move: Move) -> list[str]:
    database = apt.read_database(system)
    return ["--purge", *apt.arguments(move.install, (key for key in move.remove if key in database))]
