# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The steps of a patch, as the module offers them."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, replace
from typing import Any

from ..change import apt, boot_choice, guards, proof
from ..change.guards import Preconditions
from ..change.journal import boot_id, exclusively
from ..change.problems import Problem, Refused, refuse
from ..change.removal import Options
from ..driver import library_version
from ..kernel import next_kernel, running_kernel
from ..redaction import redact
from ..system import HostError, System
from ..updates import reboot_request
from . import apply, lists
from . import record as records
from .model import CONFIRM, INSTALL, REBOOT, REVERT, Patch, Request
from .plan import make_patch, moves_driver, obstacles
from .prepare import prepare, prepared
from .record import Record


def rehearse(system: System, request: Request, options: Options) -> dict[str, Any]:
    record = records.read_begun(system)
    if record and not _is_through(system, record):
        left = REVERT if record.going_back else INSTALL
        return {**_report(system, record.patch), "changed": False, "unfinished": left, "problems": []}
    patch = Patch()
    with contextlib.ExitStack() as stack:
        problems = [] if request.scope == REBOOT else stack.enter_context(lists.fresh_copy(system, request.scope))
        try:
            patch = make_patch(system, request, options)
            problems += obstacles(system, patch) if patch.has_work else []
        except Refused as refused:
            problems += refused.problems
    return {**_report(system, patch), "changed": False, "unfinished": CONFIRM if record else "", "problems": problems}


def check(system: System, request: Request, options: Options, allow_stale_lists: bool) -> dict[str, Any]:
    """What `download` and `install` would do or refuse."""
    found = rehearse(system, request, options)
    refuse(_unwaived(found.pop("problems"), allow_stale_lists))
    return {
        **found,
        "changed": bool(found["diff"]["after"] or found["patch"]["reboot"] or found["unfinished"]),
        "reboot_required": False,
    }


def download(
    system: System, request: Request, options: Options, kernel: str | None, allow_stale_lists: bool
) -> dict[str, Any]:
    """A patch that was begun keeps its packages and its way back."""
    with exclusively(system):
        record = records.read_begun(system)
        if record is None:
            apt.wait_for_lock(system, options.lock_timeout)
            if request.scope != REBOOT:
                refuse(_unwaived(lists.refresh(system, request.scope), allow_stale_lists))
            record = prepare(system, request, options, kernel)
    return _report(system, record.patch)


def install(
    system: System, request: Request, options: Options, kernel: str | None, required: Preconditions
) -> dict[str, Any]:
    refuse(guards.identity_problems(system, required.boot_id))
    with exclusively(system):
        record = records.read_begun(system)
        try:
            if record and record.going_back:
                raise HostError("An earlier run has begun to take this host's patch back. That is finished first.")
            if record and _has_rebooted(system, record) and running_kernel(system) != record.patch.kernel:
                raise HostError(
                    f"The host is back on {running_kernel(system)}, so {record.patch.kernel} didn't start or stay."
                )
            apt.wait_for_lock(system, options.lock_timeout)
            record = record or prepared(system, request) or prepare(system, request, options, kernel)
            changed = record.patch.has_work and record.stage != records.INSTALLED
            if required.drained and record.patch.has_work:
                refuse(guards.drain_problems(system, required.allow_host_processes))
            record = apply.install(system, record, options) if changed else record
            reboot = request.scope == REBOOT or (record.patch.has_work and _owes_reboot(system, record))
            if reboot:
                apply.choose_kernel(system, record.patch)
        except HostError as error:
            error.go_back = not (
                record and _has_rebooted(system, record) and running_kernel(system) == record.patch.kernel
            )
            raise
    return {**_report(system, record.patch), "changed": changed, "reboot_required": reboot}


def revert(system: System, options: Options) -> dict[str, Any]:
    with exclusively(system):
        record = records.read_begun(system)
        changed = record is not None and record.stage != records.REVERTED
        if record and changed:
            apt.wait_for_lock(system, options.lock_timeout)
            record = apply.revert(system, record)
    return {
        "changed": changed,
        "reboot_required": bool(record and _owes_reboot(system, record)),
        "boot_id": boot_id(system),
    }


def verify(system: System, timeout: int) -> dict[str, Any]:
    record, running = records.read_begun(system), running_kernel(system)
    if record and running != _kernel_of(system, record):
        raise HostError(f"The host runs the kernel {running}, and not {_kernel_of(system, record)}. See its console.")
    if library := library_version(system):
        proof.prove_working(system, library, proof.needed_services(system), timeout)
    return {"changed": False, "boot_id": boot_id(system), "kernel": running, "driver": library}


def confirm(system: System) -> dict[str, Any]:
    """After the proof: the running kernel becomes the default, and the way back goes."""
    with exclusively(system):
        record = records.read_begun(system)
        if record and not _is_through(system, record):
            raise HostError("This host's patch is unfinished, so there is nothing to confirm.")
        if record:
            boot_choice.settle(system)
        records.forget(system)
    return {"changed": record is not None}


def confirm_earlier(system: System, timeout: int) -> bool:
    record = records.read_begun(system)
    if record is None or not _is_through(system, record):
        return False
    verify(system, timeout)
    return bool(confirm(system)["changed"])


def _unwaived(problems: list[Problem], allow_stale_lists: bool) -> list[Problem]:
    return [problem for problem in problems if not (allow_stale_lists and problem.id == lists.STALE)]


def _kernel_of(system: System, record: Record) -> str | None:
    return next_kernel(system) if record.going_back else record.patch.kernel


def _owes_reboot(system: System, record: Record) -> bool:
    if running_kernel(system) != _kernel_of(system, record):
        return True
    patch = record.patch
    if record.going_back:
        due = moves_driver(patch) or any(change.key.endswith(patch.kernel_before) for change in patch.undone)
    else:
        due = bool(patch.reboot or reboot_request(system))
    return due and record.boot_id == boot_id(system)


def _has_rebooted(system: System, record: Record) -> bool:
    return record.stage == records.INSTALLED and record.boot_id != boot_id(system)


def _is_through(system: System, record: Record) -> bool:
    return record.stage in (records.INSTALLED, records.REVERTED) and not _owes_reboot(system, record)


def _report(system: System, patch: Patch) -> dict[str, Any]:
    return {
        "patch": {
            **asdict(replace(patch, withheld=None)),
            "withheld": patch.withheld and redact(asdict(patch.withheld)),
        },
        "boot_id": boot_id(system),
        "diff": {
            "before": "".join(f"{change.key} {change.before}\n" for change in patch.changes if change.before),
            "after": "".join(f"{change.key} {change.after}\n" for change in patch.changes if change.after),
        },
    }
