# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Has apt simulate one choice of packages, and says whether the driver would work afterwards. Changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Mapping, Sequence

from ..change import apt, boot_choice, headers, module_build, removal
from ..change.problems import Problem, Refused, refuse
from ..change.removal import Database, Options
from ..families import DRIVER, classify, is_driver_proper, is_precompiled, precompiled_for, uses_dkms
from ..kernel import installed_kernels, on_disk_version, running_kernel
from ..repair.counterparts import Move, plan_move
from ..repair.version import unavailable
from ..system import System
from ..updates import read_allowed
from ..versions import branch_of
from . import selection
from .model import Change

HELD = "packages-held"
NO_PRECOMPILED = "apt brings no precompiled one"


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
        move, before = self._move(choice), headers.installed_versions(self.database)
        named, result = dict(move.install), apt.Simulation()
        with apt.pinned(self.system, None, self._pins(choice, move)) as options:
            if choice.wanted:  # apt keeps back what needs a package that stays
                possible = self._ask([*options, *apt.arguments(named, move.remove, "dist-upgrade")]).installed
                named = {**{key: version for key, version in choice.wanted.items() if key in possible}, **named}
            if named:
                result = self._ask([*options, *apt.arguments(named, move.remove)])
            kernel = choice.kernel or self._kernel_after(result)
            builds = self._needs_build(kernel, choice.driver, _after(before, result))
            old_headers = self._headers_for_the_way_back(result)
            if needed := {**old_headers, **self._missing_headers(kernel, _after(before, result), builds)}:
                named.update(needed)
                result = self._ask([*options, *apt.arguments(named, move.remove)])
        refuse(self._problems(choice, move, result, before))
        keys = sorted({*result.versions, *(result.removed & before.keys())})
        auto = [key for key in keys if (self.database[key].auto if key in before else key not in named)]
        undone = selection.goes_back(keys, {key: self.database[key].source for key in before}) - old_headers.keys()
        changes = [Change(key, before.get(key), result.versions.get(key), key in undone) for key in keys]
        return Transaction(kernel, choice.driver, changes, sorted({*auto, *move.auto}), builds)

    @cached_property
    def _offers(self) -> dict[str, list[str]]:
        """Of the driver's packages. Ubuntu has thousands of modules for single kernels, so only the running one's."""
        kernels = (None, running_kernel(self.system))
        names = [n for n in apt.read_names(self.system) if classify(n) == DRIVER and precompiled_for(n) in kernels]
        foreign = {key.partition(":")[2] for key in self.database if ":" in key and classify(key) == DRIVER}
        return read_allowed(self.system, [*names, *(f"{name}:{arch}" for name in names for arch in foreign)])

    def _pins(self, choice: Choice, move: Move) -> dict[str, str]:
        """Left to itself, apt would take the driver's new parts at the newest version."""
        before = headers.installed_versions(self.database)
        coming = {
            key: version
            for key, versions in (self._offers if move.install else {}).items()
            for version in reversed(versions)
            if key not in before and selection.tied_version(key, version, choice.driver) == choice.driver
        }
        frozen = [*choice.staying, *(key for key in before if selection.tied_version(key, before[key], self.library))]
        return {**coming, **{k: before[k] for k in frozen if k not in move.remove}, **choice.wanted, **move.install}

    def _move(self, choice: Choice) -> Move:
        target = choice.driver
        if not (target and self.library) or target == self.library:
            return Move()
        # A metapackage decides which kernels get a precompiled module. Within a branch, it is an update as any other.
        modules = [key for key, package in self.database.items() if package.installed and is_precompiled(key)]
        renamed = [key for key in modules if not precompiled_for(key)] or modules
        ignored = set(modules) - set(renamed if branch_of(target) != branch_of(self.library) else ())
        move = plan_move({k: p for k, p in self.database.items() if k not in ignored}, target, self._offers)
        if held := sorted({*move.install, *move.remove}.intersection(choice.staying)):
            fix = "Take them off hold, and out of your own pins and blacklist."
            raise Refused([Problem(HELD, f"The driver can't move to {target}.", held, fix)])
        if move.unavailable or not move.install:
            raise Refused([unavailable(target, move.unavailable or ["the driver isn't from apt"])])
        return replace(move, remove=[key for key in move.remove if key in self.database])

    def _headers_for_the_way_back(self, result: apt.Simulation) -> Mapping[str, str]:
        """A new DKMS package deletes the running kernel's module, which going back must build again."""
        running = running_kernel(self.system) or ""
        if not uses_dkms(result.installed) or module_build.has_headers(self.system, running):
            return {}
        own = f"linux-headers-{running}"
        if own not in apt.read_offers(self.system, [own]):
            summary = "After the driver's move, the running kernel could get no module again."
            raise Refused([replace(headers.unavailable(running), summary=summary)])
        return self._ask(["--no-install-recommends", "install", own]).versions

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
        evidence = [NO_PRECOMPILED, "DKMS has no source to build one from"]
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

    def _problems(self, choice: Choice, move: Move, result: apt.Simulation, before: Mapping[str, str]) -> list[Problem]:
        def is_replaced(key: str) -> bool:
            return classify(key) == DRIVER and (
                key in move.remove or self.database[key].auto or bool(precompiled_for(key))
            )

        gone = [key for key in result.removed if key in self.database and not is_replaced(key)]
        faults = [f"{key} must stay" for key in choice.staying if key in result.installed | result.removed]
        if self.library is None:
            faults += [f"{key} would give the host a driver" for key in result.installed if self._is_new_driver(key)]
        elif choice.driver and any(classify(key) == DRIVER for key in result.installed):
            strays = selection.strays(before, _after(before, result), self.library, choice.driver)
            faults += [f"{stray} isn't the driver's {choice.driver}" for stray in strays]
        return [
            *removal.collateral_problems(gone, (), self.options.allow_removal),
            *([unresolvable(faults)] if faults else []),
        ]

    def _is_new_driver(self, key: str) -> bool:
        return is_driver_proper(key) and not (key in self.database and self.database[key].installed)


def unresolvable(evidence: list[str]) -> Problem:
    fix = "Mend what apt names, or put the package whose update causes it on hold."
    return Problem("updates-unresolvable", "apt finds no safe way to install the updates.", evidence, fix)


def _after(before: Mapping[str, str], result: apt.Simulation) -> dict[str, str]:
    return {**{key: version for key, version in before.items() if key not in result.removed}, **result.versions}
