# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Brings the packaged driver, with Fabric Manager, to a version: from another, or from none."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from dataclasses import asdict
from typing import Iterator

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
from .rebuild import build_problems, trial_problems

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
        summary = f"No repository has every needed package at {target}."
        return move, [*problems, Problem("driver-version-unavailable", summary, move.unavailable or tied, _FIX)]
    return move, problems + (_simulate(system, move, target, options) or _try_build(system, move, target))


def download_version(system: System, move: Move, target: str, options: Options) -> None:
    with _pinned(system, target) as pins:
        apt.run(system, [*pins, "--download-only", *_arguments(system, move)], options.lock_timeout, online=True)


def try_downloaded(system: System, move: Move, target: str) -> list[Problem]:
    """Compiles the module of a first install. Headers, DKMS and compiler come from apt's cache, too."""
    kernel = next_kernel(system)
    if not (move.first and kernel and uses_dkms(move.install)):
        return []
    with _pinned(system, target) as pins:
        coming = apt.simulate(system, [*pins, *_arguments(system, move)], online=True).versions
    tools = {
        key: version for key, version in coming.items() if classify(key) != DRIVER or module_build.holds_source(key)
    }
    return trial_problems(
        system, target, kernel, sorted(deb for item in tools.items() for deb in _cached(system, *item))
    )


def apply_version(system: System, journal: Journal, move: Move, target: str, options: Options) -> None:
    begun = journal.move if journal.move and not journal.finished else {}
    links = begun.get("links", {path: system.readlink(path) for path in unit_links(system)})
    env = module_build.dpkg_environment(move.install)
    download_version(system, move, target, options)  # a mirror that fails now leaves the old driver whole
    with _pinned(system, target) as pins:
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
    for path, unit in links.items():  # NVIDIA's Fabric Manager package doesn't enable its service
        if not driver_files.lexists(system, path) and system.exists(os.path.join(os.path.dirname(path), unit)):
            os.makedirs(system.path(os.path.dirname(path)), exist_ok=True)
            os.symlink(unit, system.path(path, follow=False))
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


def _cached(system: System, key: str, version: str) -> list[str]:
    return system.glob(f"{apt.CACHE}/{key}_{version.replace(':', '%3a')}_*.deb")


def _simulate(system: System, move: Move, target: str, options: Options) -> list[Problem]:
    with _pinned(system, target) as pins:
        simulation = apt.simulate(system, [*pins, *_arguments(system, move)], online=True)
    if simulation.error:
        return [Problem("driver-version-unavailable", f"apt cannot install {target}.", [simulation.error], _FIX)]
    # A new kernel would boot next, and a rollback would have no module for it.
    kernels = [key for key in simulation.installed if classify(key) == KERNEL and key.startswith("linux-image")]
    further = [key for key in simulation.removed if classify(key) != DRIVER]
    return removal.collateral_problems(further, kernels, options.allow_removal)


def _try_build(system: System, move: Move, target: str) -> list[Problem]:
    kernel = next_kernel(system)
    if not (kernel and uses_dkms(move.install)):
        return []
    sources = {key: version for key, version in move.install.items() if module_build.holds_source(key)}
    cached = [_cached(system, key, version) for key, version in sources.items()]
    if all(cached):  # so a drained node needs no mirror
        return build_problems(system, target, kernel, sorted(found[0] for found in cached))
    with tempfile.TemporaryDirectory(prefix="gpuops-source-") as folder:
        fetched = apt.download(system, sources, folder)
        if not fetched.ok:
            summary = f"apt cannot download {target}."
            return [Problem("driver-version-unavailable", summary, [fetched.output[-2000:]], _FIX)]
        return build_problems(system, target, kernel, system.glob(f"{folder}/*.deb"))


def _arguments(system: System, move: Move) -> list[str]:
    database = apt.read_database(system)
    wanted = [f"{key}={version}" for key, version in move.install.items()]
    unwanted = [f"{key}-" for key in move.remove if key in database]
    return ["--purge", "--allow-downgrades", "--no-install-recommends", "install", *wanted, *unwanted]


@contextlib.contextmanager
def _pinned(system: System, target: str) -> Iterator[list[str]]:
    """Options by which apt takes new dependencies at the target too, where it would take the newest."""
    version = re.escape(target)
    pin = f"Package: /nvidia|cuda|^libnv|^nvlink/\nPin: version /^([0-9]+:)?{version}([-+~]|$)/\nPin-Priority: 1001\n\n"
    with tempfile.NamedTemporaryFile("w", prefix="gpuops-pin-") as file:
        file.write(pin + (system.read_text("/etc/apt/preferences") or ""))
        file.flush()
        yield ["-o", f"Dir::Etc::Preferences={file.name}"]
