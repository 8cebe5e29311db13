# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Repairs a driver that stays on the host: another version, or the same one rebuilt."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from ..change import apt, boot, guards, proof
from ..change.guards import Preconditions
from ..change.journal import Journal, boot_id, exclusively, read_journal
from ..change.problems import Problem, refuse
from ..change.removal import Options
from ..driver import library_version, read_loaded
from ..snapshot.save import way_back_problems
from ..system import HostError, System
from ..versions import DRIVER_VERSION
from .counterparts import Move
from .rebuild import Build, apply_build, plan_build
from .version import apply_version, download_version, plan_version, try_downloaded


@dataclass(frozen=True)
class Repair:
    journal: Journal
    move: Move
    build: Build | None
    changes: bool
    problems: list[Problem]


def rehearse_repair(system: System, target: str | None, options: Options) -> dict[str, Any]:
    plan = _plan(system, target, options)
    saves = plan.move.install and not plan.move.first  # a move begins with a snapshot
    way_back = way_back_problems(system, options) if saves else []
    return {**_report(system, plan), "changed": False, "problems": plan.problems + way_back}


def repair(
    system: System, target: str | None, options: Options, required: Preconditions, check_mode: bool
) -> dict[str, Any]:
    refuse(guards.identity_problems(system, required.boot_id))
    if check_mode:
        return _report(system, _checked_plan(system, target, options, required))
    with exclusively(system):
        apt.take_turn(system, options.lock_timeout)
        plan = _checked_plan(system, target, options, required)
        if target and plan.move.install:
            apply_version(system, plan.journal, plan.move, target, options)
        elif plan.changes:
            apply_build(system, plan.journal, plan.build, options.lock_timeout)
        return _report(system, plan)


def download(system: System, target: str | None, options: Options) -> dict[str, Any]:
    """Puts the packages of a move into apt's cache."""
    with exclusively(system):
        apt.wait_for_lock(system, options.lock_timeout)
        if options.install_as:  # a fresh image's lists name packages that the mirror has dropped
            apt.refresh_lists(system)
        plan = _plan(system, target, options)
        refuse(plan.problems)
        if target and plan.move.install:
            download_version(system, plan.move, target, options)
            refuse(try_downloaded(system, plan.move, target))
    return {"changed": False}


def prove_repaired(system: System, target: str | None, timeout: int) -> None:
    proof.prove_working(system, target or library_version(system), proof.needed_services(system), timeout)


def _checked_plan(system: System, target: str | None, options: Options, required: Preconditions) -> Repair:
    plan = _plan(system, target, options)
    disrupts = plan.changes or plan.journal.reboot_owed(system)
    in_use = guards.drain_problems(system, required.allow_host_processes) if required.drained and disrupts else []
    refuse(plan.problems + in_use)
    return plan


def _plan(system: System, target: str | None, options: Options) -> Repair:
    if target and not re.fullmatch(DRIVER_VERSION, target):
        raise HostError(f"{target!r} is not a full driver version, such as '580.105.08'.")
    journal = read_journal(system)
    if not journal.finished and (journal.operation != "repair" or journal.move.get("target", target) != target):
        what = f"a move to {journal.move['target']}" if journal.move else f"a {journal.operation}"
        problem = Problem(
            "work-unfinished", "Other work on the driver is unfinished.", [what], "Finish it, or roll back."
        )
        return Repair(journal, Move(), None, False, [problem])
    move, problems = plan_version(system, journal, target, options) if target else (Move(), [])
    build, library = None, library_version(system)
    if not (move.install or problems):
        build, problems = plan_build(system, library)
    stale = read_loaded(system).version != library and not journal.reboot_owed(system)
    changes = bool(move.install or build or stale or not journal.finished)
    if changes:
        problems += guards.initramfs_space_problems(system) + boot.initramfs_problems(system)
    return Repair(journal, move, build, changes, problems)


def _report(system: System, plan: Repair) -> dict[str, Any]:
    installs = [f"{key}={version}" for key, version in {**plan.move.install, **plan.move.headers}.items()]
    installs += [f"{key}={version}" for key, version in plan.build.headers.items()] if plan.build else []
    built = [f"{plan.build.module} for {plan.build.kernel}"] if plan.build else []
    return {
        "changed": plan.changes,
        "install": installs,
        "remove": plan.move.remove,
        "reboot_required": plan.changes or plan.journal.reboot_owed(system),
        "boot_id": boot_id(system),
        "diff": {
            "before": "".join(f"{key}\n" for key in plan.move.remove),
            "after": "".join(f"{line}\n" for line in installs + built),
        },
    }
