# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Folds a node's symptoms under their cause, so that one fault gives one finding."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..checks import driver_target, hardware, next_boot
from ..checks.catalogue import MAX_EVIDENCE, Kind
from ..checks.refusals.assumptions import NO_NFD, TAINT
from ..model.finding import INFO, SEVERITIES, Finding
from . import driver, handover, hangs, mig, mismatch, operator, plugin, pods, runtime, settings

Kinds = tuple[Kind, ...]

_KEPT_OUT: Kinds = (handover.FENCE, NO_NFD, TAINT, handover.NO_DRIVER_POD)
_GONE: Kinds = (hardware.NO_ADDRESS_SPACE, hardware.LOST)
_HALTED: Kinds = (hardware.XID, hardware.RECOVERY)
_CANNOT_LOAD: Kinds = (
    driver.BLOCKED,
    driver.NOUVEAU,
    driver.SIGNATURE,
    driver_target.TOO_OLD,
    driver_target.WRONG_MODULE,
)
_NO_MANAGER: Kinds = (driver.FABRIC_MISMATCH, driver.FABRIC_MISSING, driver.FABRIC_STOPPED)
_DRIVER_CAUSES: Kinds = (
    driver.COMPETING,
    *_CANNOT_LOAD,
    *_GONE,
    mismatch.MISMATCH,
    driver.NOT_LOADED,
    hardware.BOARD,
    driver.NOT_INITIALISED,
    driver.UNUSABLE,
    *_NO_MANAGER,
    pods.IN_USE,
    pods.NO_HOTPLUG,
)
_NO_DRIVER: Kinds = (*_KEPT_OUT, *_DRIVER_CAUSES, pods.DRIVER_PULL, pods.DRIVER_POD, driver.MISSING)
_NO_RUNTIME: Kinds = (
    *_NO_DRIVER,
    runtime.NO_BINARY,
    handover.PAUSED,
    pods.TOOLKIT_POD,
    runtime.NO_TOOLKIT,
    runtime.OLD_TOOLKIT,
    runtime.NO_HANDLER,
    runtime.UNREACHED,
    settings.TOOLKIT_CONFIG,
    settings.CGROUPS,
    pods.UNRESOLVABLE,
    hangs.MIXED_MIG,
    handover.NOT_READY,
)
_ABSENT: Kinds = (plugin.MISSING, plugin.TAINTED, plugin.UNLABELLED)
_NO_START: Kinds = (pods.INOTIFY, *_NO_RUNTIME, mig.MISCONFIGURED)
_NO_PLUGIN: Kinds = (*_NO_START, plugin.TWO, *_ABSENT, pods.CRASHING, pods.PLUGIN_POD)
_EMPTY: Kinds = (plugin.NO_DEVICES, plugin.UNREGISTERED, plugin.UNHEALTHY, plugin.FEWER)

# Each symptom with its possible causes, the likeliest first. No chain of them leads back to its start.
_CAUSES: dict[Kind, Kinds] = {
    mismatch.MISMATCH: (driver.COMPETING,),
    next_boot.NO_MODULE: (mismatch.MISMATCH,),
    driver.UNCOVERED: (driver.COMPETING,),
    driver.NOT_LOADED: (driver.COMPETING, *_CANNOT_LOAD, *_GONE),
    driver.NOT_INITIALISED: (*_GONE, driver_target.TOO_OLD, driver_target.WRONG_MODULE, hardware.XID),
    driver.UNUSABLE: (driver.COMPETING, driver.NOUVEAU, *_GONE, mismatch.MISMATCH, *_HALTED, driver.NOT_INITIALISED),
    hardware.MEMORY_ERRORS: (hardware.MEMORY_FAILED,),
    hardware.RECOVERY: (hardware.LOST, hardware.XID),
    hardware.FABRIC: _NO_MANAGER,
    hardware.NVLINK: (*_NO_MANAGER, hardware.LOST),
    driver.FABRIC_STOPPED: (hardware.LOST, mismatch.MISMATCH, driver.NOT_LOADED, driver.FABRIC_MISMATCH),
    driver.MISSING: (*_KEPT_OUT, handover.UNFINISHED),
    pods.DRIVER_POD: (runtime.NO_BINARY, *_DRIVER_CAUSES, next_boot.NO_HEADERS, handover.NOT_READY),
    runtime.NO_CDI: _NO_RUNTIME,
    runtime.STALE_CDI: (
        *_KEPT_OUT,
        driver.COMPETING,
        mismatch.MISMATCH,
        pods.DRIVER_PULL,
        pods.DRIVER_POD,
        driver.MISSING,
        pods.STARTING,
    ),
    runtime.NO_TOOLKIT: (*_KEPT_OUT, handover.PAUSED, handover.UNFINISHED),
    pods.TOOLKIT_POD: (*_NO_DRIVER, runtime.NO_BINARY, handover.NOT_READY),
    pods.CUT_OFF: (*_NO_DRIVER, settings.TOOLKIT_CONFIG),
    pods.UNRESOLVABLE: (*_NO_DRIVER, pods.TOOLKIT_POD),
    runtime.NO_HANDLER: (*_KEPT_OUT, runtime.NO_TOOLKIT),
    **dict.fromkeys(_ABSENT, (*_KEPT_OUT, handover.PAUSED, handover.UNFINISHED)),
    **dict.fromkeys((pods.CRASHING, pods.PLUGIN_POD, pods.STARTING), _NO_START),
    **dict.fromkeys(_EMPTY, (*_NO_PLUGIN, handover.UNFINISHED, pods.STARTING)),
    plugin.UNHEALTHY: (*_NO_PLUGIN, handover.UNFINISHED, pods.STARTING, *_HALTED, hardware.MEMORY_ERRORS),
    **dict.fromkeys((pods.OPERAND, hangs.STUCK), (*_NO_PLUGIN, *_EMPTY)),
    pods.VALIDATOR: (*_NO_PLUGIN, hardware.FABRIC, *_EMPTY),
    operator.UPGRADE_FAILED: _NO_DRIVER,
}
CAUSE_IDS = {symptom.id: [cause.id for cause in causes] for symptom, causes in _CAUSES.items()}
# These say that the node is on its way, so that what it lacks is no error. No other warning hides one.
_WORK_IN_PROGRESS = (handover.UNFINISHED.id, pods.STARTING.id)


def fold(findings: Iterable[Finding]) -> list[Finding]:
    """Of one node's findings, those that follow from no other. Each lists what follows from it."""
    by_id: dict[str, Finding] = {}
    for finding in findings:
        by_id[finding.id] = _merged(by_id[finding.id], finding) if finding.id in by_id else finding

    def root(symptom: Finding) -> Finding:
        causes = (by_id[name] for name in CAUSE_IDS.get(symptom.id, ()) if name in by_id)
        cause = next((cause for cause in causes if _may_hide(cause, symptom)), None)
        return root(cause) if cause else symptom

    roots = {name: root(finding).id for name, finding in by_id.items()}
    folded = {name: finding for name, finding in by_id.items() if roots[name] == name}
    for name, symptom in by_id.items():
        if name not in folded:
            cause = folded[roots[name]]
            line = f"Follows from it: {name}" + (f" ({symptom.evidence[0]})" if symptom.evidence else "")
            folded[cause.id] = replace(cause, evidence=(*cause.evidence, line), symptoms=(*cause.symptoms, name))
    return list(folded.values())


def _may_hide(cause: Finding, symptom: Finding) -> bool:
    grave = SEVERITIES.index(cause.severity) <= SEVERITIES.index(symptom.severity)
    return cause.id in _WORK_IN_PROGRESS or (grave and cause.severity != INFO)


def _merged(first: Finding, second: Finding) -> Finding:
    """Facts and logs can show the same thing. The first wording stays, with the graver severity."""
    evidence = tuple(dict.fromkeys((*first.evidence, *second.evidence)))[:MAX_EVIDENCE]
    return replace(first, evidence=evidence, severity=min(first.severity, second.severity, key=SEVERITIES.index))
