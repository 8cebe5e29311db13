# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which packages go, and whether that is safe. Pure functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Iterable, Mapping

from ..dpkg import Package
from ..families import CUDA_META, KERNEL, UNKNOWN, classify
from .apt import Simulation, name_of
from .problems import Problem

Database = Mapping[str, Package]


@dataclass(frozen=True)
class Options:
    components: tuple[str, ...] = ("driver", "toolkit")
    allow_removal: tuple[str, ...] = ()
    release_holds: bool = False
    lock_timeout: int = 600
    install_as: str = ""  # the kind of module for a host that has no driver; empty: it gets none


@dataclass(frozen=True)
class Removal:
    packages: list[str]
    mark_manual: list[str]
    left_alone: list[str]
    problems: list[Problem]


def targets(database: Database, components: Collection[str], begun: Collection[str] = ()) -> list[str]:
    return sorted(key for key in database if classify(key) in components or key in begun)


def plan_removal(database: Database, wanted: Collection[str], simulation: Simulation, options: Options) -> Removal:
    going = {*wanted, *(key for key in simulation.removed if key in database)}
    further = going - set(wanted)
    pulled_in = needs(database, further) - going
    problems = [
        *collateral_problems(further, simulation.installed, options.allow_removal),
        *held_problems(database, going, options.release_holds),
    ]
    return Removal(
        packages=sorted(going),
        mark_manual=sorted(key for key in pulled_in if database[key].auto),
        left_alone=names(key for key in database if classify(key) == UNKNOWN and key not in going),
        problems=problems,
    )


def collateral_problems(
    removed: Collection[str], installed: Collection[str], allowed: Collection[str]
) -> list[Problem]:
    def may_go(key: str) -> bool:
        kind = classify(key)
        return kind != KERNEL and (kind == CUDA_META or key in allowed or name_of(key) in allowed)

    evidence = [f"would remove {key}" for key in sorted(removed) if not may_go(key)]
    evidence += [f"would install {key}" for key in sorted(installed)]
    if not evidence:
        return []
    fix = "Name the packages that may go in host_driver_purge_allow_removal, or remove them first."
    if any(classify(key) == KERNEL for key in removed):
        fix += " A kernel package is never removed, even if named."
    return [Problem("collateral-removal", "apt would change packages that aren't the driver's.", evidence, fix)]


def held_problems(database: Database, changing: Collection[str], release: bool) -> list[Problem]:
    held = sorted(key for key in changing if key in database and database[key].held)
    if release or not held:
        return []
    fix = "Set host_driver_purge_release_holds=true; a rollback puts the holds back. Or use `apt-mark unhold`."
    return [Problem("packages-held", "Packages that must go are on hold.", held, fix)]


def dpkg_problems(database: Database, interrupted: bool, apt_error: str | None) -> list[Problem]:
    evidence = [f"{key} is {package.state}" for key, package in database.items() if package.broken]
    evidence += ["dpkg was interrupted"] * interrupted + ([apt_error] if apt_error else [])
    if not evidence:
        return []
    fix = "Run `dpkg --configure -a` and `apt-get --fix-broken install`, until `apt-get check` is content."
    return [Problem("dpkg-broken", "The package database isn't in a state that apt can work from.", evidence, fix)]


def jetson_problems(database: Database) -> list[Problem]:
    if "nvidia-l4t-core" not in database or not database["nvidia-l4t-core"].installed:
        return []
    summary = "This is a Jetson. Its driver is part of the board's system, and the GPU Operator can't supply one."
    return [Problem("jetson-unsupported", summary, ["nvidia-l4t-core is installed"], "Keep the standalone plugin.")]


def needs(database: Database, keys: Iterable[str]) -> set[str]:
    """The installed packages that these name directly."""
    return _needs(database, _providers(database), keys)


def closure(database: Database, keys: Iterable[str]) -> set[str]:
    """These packages and all that apt keeps installed for their sake."""
    providers = _providers(database)
    found = set(keys)
    new = set(found)
    while new:
        new = _needs(database, providers, new) - found
        found |= new
    return found


def rollback_dependencies(database: Database, removal: Removal, orphans: Collection[str]) -> list[str]:
    """What a later autoremove could take from under a rollback. Kernels are too big, but DKMS needs headers."""
    installed = [key for key in removal.packages if database[key].installed]
    exposed = (closure(database, installed) & set(orphans)) - closure(database, removal.mark_manual)
    return sorted(
        key
        for key in exposed - set(removal.packages)
        if classify(key) != KERNEL or "-headers-" in key or key.startswith("linux-kbuild")
    )


def names(keys: Iterable[str]) -> list[str]:
    return sorted({name_of(key) for key in keys})


def _providers(database: Database) -> dict[str, list[str]]:
    providers: dict[str, list[str]] = {}
    for key, package in database.items():
        if package.installed:
            for name in (package.name, *package.provides):
                providers.setdefault(name, []).append(key)
    return providers


def _needs(database: Database, providers: Mapping[str, list[str]], keys: Iterable[str]) -> set[str]:
    groups = (g for key in keys for g in database[key].depends + database[key].recommends)
    return {key for group in groups for name in group for key in providers.get(name, ())}
