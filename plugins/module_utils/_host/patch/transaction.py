# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Has apt simulate one choice of packages, and says whether the driver would work afterwards. Changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Mapping, Sequence

from ..change import apt, boot_choice, headers, module_build, removal
from ..change.problems import Problem, Refused, refuse
from ..change.removal import Database, Options
from ..families import DRIVER, classify, is_driver_proper, is_precompiled, precompiled_for, uses_dkms
from ..kernel import installed_kernels, on_disk_version
from ..repair.counterparts import Move
from ..repair.version import find_move, unavailable
from ..system import System
from ..versions import branch_of
from . import selection
from .model import Change

_INSTALL = ("--allow-downgrades", "--no-install-recommends")


@dataclass(frozen=True)
class Choice:
    wanted: Mapping[str, str]
    staying: Sequence[str]
    driver: str | None
    kernel: str | None = None  # None: the newest afterwards


@dataclass(frozen=True)
class Transaction:
    kernel: str
    driver: str | None
    changes: list[Change] = field(default_factory=list)
    auto: list[str] = field(default_factory=list)
    builds: bool = False


@dataclass(frozen=True)
class Simulator:
    system: System
    database: Database
    options: Options
    library: str | None  # the version of the host's own driver
    may_install: bool = True
    wants_headers: bool = False  # also without a driver that DKMS builds

    def simulate(self, choice: Choice) -> Transaction:
        """Raises Refused with what stands against this choice."""
        move = self._move(choice)
        before = headers.installed_versions(self.database)
        frozen = [*choice.staying, *(key for key in before if selection.driver_version_of(key, before[key]))]
        pins = {**{key: before[key] for key in frozen if key not in move.remove}, **choice.wanted, **move.install}
        named, result = dict(move.install), apt.Simulation()
        with apt.pinned(self.system, choice.driver, pins) as options:
            if choice.wanted:  # apt keeps back what needs a package that stays
                possible = self._ask([*options, *arguments(named, move.remove, "dist-upgrade")]).installed
                named = {**{key: version for key, version in choice.wanted.items() if key in possible}, **named}
            if named:
                result = self._ask([*options, *arguments(named, move.remove)])
            kernel = choice.kernel or self._kernel_after(result)
            builds = self._needs_build(kernel, choice.driver, _after(before, result))
            if needed := self._missing_headers(kernel, _after(before, result), builds):
                named.update(needed)
                result = self._ask([*options, *arguments(named, move.remove)])
        refuse(self._problems(choice, move, result, _after(before, result)))
        keys = sorted({*result.versions, *(result.removed & before.keys())})
        auto = [key for key in keys if (self.database[key].auto if key in before else key not in named)]
        changes = [Change(key, before.get(key), result.versions.get(key)) for key in keys]
        return Transaction(kernel, choice.driver, changes, sorted({*auto, *move.auto}), builds)

    def _move(self, choice: Choice) -> Move:
        target = choice.driver
        if not (target and self.library) or target == self.library:
            return Move()
        # A metapackage decides which kernels get a precompiled module. Within a branch, it is an update as any other.
        modules = [key for key, package in self.database.items() if package.installed and is_precompiled(key)]
        renamed = [key for key in modules if not precompiled_for(key)] or modules
        ignored = set(modules) - set(renamed if branch_of(target) != branch_of(self.library) else ())
        move = find_move(self.system, {k: p for k, p in self.database.items() if k not in ignored}, target)
        if move.unavailable or not move.install:
            raise Refused([unavailable(target, move.unavailable or ["the driver isn't from apt"])])
        if held := sorted({*move.install, *move.remove}.intersection(choice.staying)):
            fix = "Take them off hold, and out of your own blacklist."
            raise Refused([Problem("packages-held", f"The driver can't move to {target}.", held, fix)])
        return replace(move, remove=[key for key in move.remove if key in self.database])

    def _ask(self, words: Sequence[str]) -> apt.Simulation:
        result = apt.simulate(self.system, words, online=True)
        if result.error:
            raise Refused([unresolvable([result.error])])
        return result

    def _kernel_after(self, result: apt.Simulation) -> str:
        """Without GRUB we can't choose, and the newest boots."""
        kernels = [*installed_kernels(self.system), *selection.kernels_in(result.installed)]
        like = boot_choice.first_kernel(self.system)
        if not installed_kernels(self.system):  # it is started from outside
            return str(like)
        return selection.newest_kernel(kernels, like if boot_choice.has_grub(self.system) else None)

    def _needs_build(self, kernel: str, driver: str | None, after: Mapping[str, str]) -> bool:
        if not (driver and self.library):
            return False
        if any(key.startswith("linux-modules-") and precompiled_for(key) == kernel for key in after):
            return False
        if driver == self.library == on_disk_version(self.system, kernel, list(self.database.values())):
            return False
        if uses_dkms(after) or (module_build.sources(self.system, driver) and self.system.which("dkms")):
            return True
        summary = f"The kernel {kernel} would have no module of {driver}."
        evidence = ["apt brings no precompiled one", "DKMS has no source to build one from"]
        fix = "Wait for that kernel's linux-modules-nvidia package, or install the driver with DKMS."
        raise Refused([Problem("module-unbuildable", summary, evidence, fix)])

    def _missing_headers(self, kernel: str, after: Mapping[str, str], builds: bool) -> dict[str, str]:
        if not (builds or (self.wants_headers and kernel not in installed_kernels(self.system))):
            return {}
        lacking: dict[str, str] | None
        if not self.may_install:
            lacking = None if builds and not module_build.has_headers(self.system, kernel) else {}
        else:
            lacking = headers.missing(self.system, after, kernel)
        if lacking is None and builds:
            problem = headers.unavailable(kernel)
            other = replace(
                problem, evidence=problem.evidence[:1], fix="Use the scope `security`, which installs them."
            )
            raise Refused([problem if self.may_install else other])
        return lacking or {}

    def _problems(self, choice: Choice, move: Move, result: apt.Simulation, after: Mapping[str, str]) -> list[Problem]:
        def is_replaced(key: str) -> bool:
            return classify(key) == DRIVER and (
                key in move.remove or self.database[key].auto or bool(precompiled_for(key))
            )

        gone = [key for key in result.removed if key in self.database and not is_replaced(key)]
        faults = [f"{key} must stay" for key in choice.staying if key in result.installed | result.removed]
        if self.library is None:
            faults += [f"{key} would give the host a driver" for key in result.installed if self._is_new_driver(key)]
        elif choice.driver and any(classify(key) == DRIVER for key in result.installed):
            faults += [
                f"{stray} isn't the driver's {choice.driver}" for stray in selection.strays(after, choice.driver)
            ]
        return [
            *removal.collateral_problems(gone, (), self.options.allow_removal),
            *([unresolvable(faults)] if faults else []),
        ]

    def _is_new_driver(self, key: str) -> bool:
        return is_driver_proper(key) and not (key in self.database and self.database[key].installed)


def arguments(install: Mapping[str, str], remove: Sequence[str], command: str = "install") -> list[str]:
    return [*_INSTALL, command, *(f"{key}={version}" for key, version in install.items()), *(f"{k}-" for k in remove)]


def arguments_for(changes: Sequence[Change]) -> list[str]:
    """Every package by its name and version, so that apt has nothing left to decide."""
    return arguments({c.key: c.after for c in changes if c.after}, [c.key for c in changes if not c.after])


def unresolvable(evidence: list[str]) -> Problem:
    fix = "Mend what apt names, or put the package whose update causes it on hold."
    return Problem("updates-unresolvable", "apt finds no safe way to install the updates.", evidence, fix)


def _after(before: Mapping[str, str], result: apt.Simulation) -> dict[str, str]:
    return {**{key: version for key, version in before.items() if key not in result.removed}, **result.versions}
