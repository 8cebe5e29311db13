# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A node's hardware around its turn: what was faulty before, and that nothing else is afterwards."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..checks import hardware
from ..checks.hardware import Fault
from ..checks.run_kinds import NEW_FAULT
from ..kube.api import Object
from ..kube.errors import ClusterError
from ..model.facts import Facts
from ..model.finding import Finding
from ..model.hosts import Host
from ..state.turns import Turn
from .operation import Work
from .tools import Tools

_KNOWN = "hardware_faults"  # in a turn's work
_SETTLING = (hardware.FABRIC, hardware.NVLINK, hardware.SLOWDOWN)
_NO_ANSWER = ("timeout", "failed", "unknown-error", "no-devices")
_POLL_SECONDS = 5


def known_faults(host: Host, turn: Turn | None) -> list[str]:
    """Those from before the turn. A run that continues it must not take the turn's own for old ones."""
    if turn and turn.touched:
        return list(turn.work.get(_KNOWN, ()))
    return sorted({fault.key for fault in hardware.errors_of(host)})


def with_known_faults(work: Object, host: Host, turn: Turn | None) -> Object:
    """What an operation keeps with its turn, and these."""
    work = {key: value for key, value in (work or (turn.work if turn else {})).items() if key != _KNOWN}
    known = known_faults(host, turn)
    return {**work, _KNOWN: known} if known or (turn and _KNOWN in turn.work) else work


def check_before(host: Host, turn: Turn | None) -> Iterator[Finding]:
    known = known_faults(host, turn)
    if faults := [fault for fault in hardware.errors_of(host) if fault.key in known]:
        yield hardware.already_faulty(host, faults)


def prove_hardware(tools: Tools, work: Work, turn: Turn, read_host: Callable[[], Facts]) -> None:
    """Raises on a new fault. Links and fabric come up some time after the driver, so theirs must last."""
    if NEW_FAULT.id in tools.settings.choices.waive:
        return
    before, deadline = work.plan.host, time.monotonic() + tools.timeouts.resource_timeout
    known = known_faults(before, turn)

    def counts(fault: Fault) -> bool:
        return fault.key not in known or (work.resets_gpus and fault.reboot_cures)

    while True:
        after = replace(before, facts=read_host())
        faults = list(filter(counts, hardware.errors_of(after)))
        gaps = [
            after.facts.unread[part] for part in {"health"} & after.facts.unread.keys() - before.facts.unread.keys()
        ]
        if _has_health(before) and not _has_health(after) and after.facts.smi.status in _NO_ANSWER:
            gaps.append(f"nvidia-smi: {after.facts.smi.status}")
        if not (faults or gaps):
            return
        if time.monotonic() >= deadline or any(fault.kind not in _SETTLING for fault in faults):
            raise ClusterError(_complaint(work.name, faults, gaps))
        time.sleep(_POLL_SECONDS)


def _has_health(host: Host) -> bool:
    return any(gpu.health for gpu in host.facts.gpus)


def _complaint(node: str, faults: list[Fault], gaps: list[str]) -> str:
    said = hardware.summary_of(faults) or f"Its health can't be read: {gaps[0]}."
    evidence = dict.fromkeys(line for fault in faults for line in fault.evidence)
    remedy = f"{NEW_FAULT.fix} To let it serve as it is, add {NEW_FAULT.id} to gpu_waive."
    return "\n".join((f"{node} has a hardware fault after its turn. {said}", *evidence, remedy))
