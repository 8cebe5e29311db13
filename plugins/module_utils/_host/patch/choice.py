# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finds the best kernel and driver that work together, and says why better ones can't be had."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Sequence

from ..change import boot_choice
from ..change.problems import Problem, Refused
from ..families import is_precompiled
from ..kernel import running_kernel
from . import selection
from .transaction import HELD, NO_PRECOMPILED, Choice, Simulator, Transaction


@dataclass(frozen=True)
class Best:
    transaction: Transaction
    kernel_stays: Problem | None = None
    withheld: Problem | None = None  # what is missing, and not by the user's choice


def choose(simulator: Simulator, choice: Choice, targets: Sequence[str | None], is_named: bool) -> Best:
    """The newest kernel with the first driver that serves it. Failing that, the kernel stays.

    `is_named`: the user has given the driver's version.
    """
    found, refusals = _first(simulator, choice, targets)
    if found:
        return Best(found, withheld=_driver_stays(refusals, simulator.library))
    found, further = _first(simulator, _without_kernel(simulator, choice), targets)
    if found is None:
        raise Refused(further.get(simulator.library) or further[targets[0]])
    causes = [problem for problems in refusals.values() for problem in problems]
    cause = next((problem for problem in causes if problem.id == "module-unbuildable"), causes[0])
    modules = [key for key, package in simulator.database.items() if package.installed and is_precompiled(key)]
    driver_is_kept = is_named or any(p.id == HELD for p in causes) or not set(modules).isdisjoint(choice.staying)
    if modules and driver_is_kept and NO_PRECOMPILED in cause.evidence:
        return Best(found, cause, _driver_stays(further, simulator.library))
    return Best(found, cause, replace(cause, summary=f"The kernel stays. {cause.summary}"))


def _first(
    simulator: Simulator, choice: Choice, targets: Sequence[str | None]
) -> tuple[Transaction | None, dict[str | None, list[Problem]]]:
    refusals: dict[str | None, list[Problem]] = {}
    for target in targets:
        try:
            return simulator.simulate(replace(choice, driver=target)), refusals
        except Refused as refused:
            refusals[target] = refused.problems
    return None, refusals


def _without_kernel(simulator: Simulator, choice: Choice) -> Choice:
    system = simulator.system
    kernel = [key for key, package in simulator.database.items() if package.installed and selection.brings_kernel(key)]
    return replace(
        choice,
        wanted={key: version for key, version in choice.wanted.items() if key not in kernel},
        staying=[*choice.staying, *kernel],
        kernel=running_kernel(system) if boot_choice.may_choose(system) else choice.kernel,
    )


def _driver_stays(refusals: dict[str | None, list[Problem]], current: str | None) -> Problem | None:
    """The drivers that the scope asks for are tried before the current one."""
    target, problems = next(iter(refusals.items()), (current, []))
    if target == current or problems[0].id == HELD:
        return None
    return replace(problems[0], summary=f"The driver's update to {target} stays away. {problems[0].summary}")
