# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The pods of the GPU stack that don't run, and the known causes in what pods say."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...module_utils._host.redaction import redact_foreign
from ..checks import next_boot
from ..checks.catalogue import Kind, declare
from ..model.finding import DRIVER, ERROR, OPERATOR, PLUGIN, RUNTIME, WARNING, Finding
from ..model.lookup import has_nvswitch
from ..model.workloads import PULL_FAILURES, Container, Pod
from . import driver, mismatch, runtime
from .view import Machine, duration, moment

START_SECONDS = 1200  # what the driver pod's startup probe allows for the build; the other operands wait for it
_LOOK = "Read its log and events: kubectl describe pod, and kubectl logs --all-containers."

STARTING = declare(
    "pod-starting",
    "A pod of the GPU stack isn't ready yet, and hasn't failed.",
    "Wait: a driver takes some minutes to build.",
    WARNING,
    OPERATOR,
)
DRIVER_PULL = declare(
    "driver-image-pull",
    "The driver's image can't be pulled. Usually no tag exists for this version, operating system or kernel.",
    "Go back to a driver version that exists, or correct the repository and its pull secret.",
    layer=DRIVER,
)
DRIVER_POD = declare(
    "driver-pod-failing", "The operator's driver pod crashes, or never gets ready.", _LOOK, layer=DRIVER
)
TOOLKIT_POD = declare(
    "toolkit-pod-failing", "The operator's toolkit pod crashes, or never gets ready.", _LOOK, layer=RUNTIME
)
CRASHING = declare(
    "plugin-crash-looping",
    "The device plugin keeps crashing. It does so when it can't reach the driver.",
    "Read the log in the evidence. If the hosts weren't read, diagnose again with them: the cause is usually there.",
    layer=PLUGIN,
)
PLUGIN_POD = declare("plugin-not-running", "The device plugin's pod doesn't start.", _LOOK, layer=PLUGIN)
VALIDATOR = declare("validation-failing", "The operator's validator fails, or never ends.", _LOOK, layer=OPERATOR)
OPERAND = declare(
    "operand-failing",
    "Another pod of the GPU stack is failing. For the MPS daemon and the MIG manager, this is an error.",
    _LOOK,
    WARNING,
    OPERATOR,
)
IN_USE = declare(
    "driver-in-use",
    "The driver's manager can't unload the old modules, because something holds them.",
    "Stop the GPU's users and NVIDIA's daemons on the host, or drain and reboot the node.",
    layer=DRIVER,
)
NO_HOTPLUG = declare(
    "kernel-without-memory-hotplug",
    "The driver pod mounts auto_online_blocks, which a kernel without memory hotplug lacks.",
    "Move to operator v26.7.0 or later, or to another kernel.",
    layer=DRIVER,
)
CUT_OFF = declare(
    "container-lost-gpus",
    "A running container says NVML: Unknown Error. A reload of systemd takes away the devices that NVIDIA's hook gave "
    "it. This is no version mismatch.",
    "Delete the pod so that it is made anew. To prevent it, use CDI or set PASS_DEVICE_SPECS=true on the plugin.",
    layer=RUNTIME,
)
UNRESOLVABLE = declare(
    "cdi-device-unresolvable",
    "A container asks for a CDI device that no spec on the node has.",
    "For gpu=all, delete the node's toolkit pod, which writes the spec. For gpu=GPU-..., take DEVICE_LIST_STRATEGY out "
    "of devicePlugin.env.",
    layer=RUNTIME,
)
USER_NAMESPACE = declare(
    "gpu-pod-user-namespace",
    "A GPU pod with hostUsers: false doesn't start; NVIDIA doesn't support that.",
    "Remove hostUsers from the pod's spec.",
    WARNING,
    RUNTIME,
)

_FAILING = {"driver": DRIVER_POD, "toolkit": TOOLKIT_POD, "plugin": PLUGIN_POD, "validator": VALIDATOR}
_SIGNATURES = tuple(
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"(?i)driver/library version mismatch", mismatch.MISMATCH),
        (r"Could not resolve Linux kernel version", next_boot.NO_HEADERS),
        (r"Key was rejected by service|Loading of unsigned module is rejected", driver.SIGNATURE),
        (r"(?i)failed to unload nouveau", driver.NOUVEAU),
        (r"driver is in use", IN_USE),
        (r"auto_online_blocks.*(no such file|not a file)|(?i:mount).*auto_online_blocks", NO_HOTPLUG),
        (r"don't match with driver version", driver.FABRIC_MISMATCH),
        (r"system not yet initialized", driver.FABRIC_STOPPED),
        (r"infoROM is corrupted", driver.HARDWARE),
        (r'no runtime for \\?"nvidia[\w-]*\\?" is configured', runtime.NO_HANDLER),
        (r"nvidia-container-runtime[\w.-]*\\?\"?: (no such file|executable file not found)", runtime.NO_BINARY),
        (r"nvidia-cdi-hook\\?\"?: no such file", runtime.STALE_CDI),
        (r"unresolvable CDI devices \S*nvidia\.com", UNRESOLVABLE),
    )
)
_OF_DRIVER_PODS = (next_boot.NO_HEADERS, driver.SIGNATURE, driver.NOUVEAU, IN_USE, NO_HOTPLUG)
_UNKNOWN_ERROR = "Failed to initialize NVML: Unknown Error"


def crashes(pod: Pod) -> bool:
    return any(_crashes(container) for container in pod.containers if not container.ready)


def _crashes(container: Container) -> bool:
    if container.waiting == "CrashLoopBackOff" or (container.restarts and container.exit_code):
        return True
    # A driver that fails at the end of its build runs most of the time. Reboots count as restarts too, but end a
    # container with a signal's code.
    return container.restarts >= 3 and container.exit_code is None and 0 < (container.previous_exit_code or 0) < 128


def cannot_pull(pod: Pod) -> bool:
    return any(container.waiting in PULL_FAILURES for container in pod.containers)


def has_started(pod: Pod) -> bool:
    return any(container.started for container in pod.containers)


def state_lines(pod: Pod) -> list[str]:
    held = [container for container in pod.containers if container.waiting not in ("", "PodInitializing")]
    return [
        f"{pod.title} is {pod.phase}, with {pod.restarts} restarts",
        *(
            f"{container.name} ({container.image}): {container.waiting} {redact_foreign(container.message)}".strip()
            for container in held
        ),
    ]


def describe(machine: Machine, pod: Pod) -> list[str]:
    said = machine.pod_evidence(pod)
    return [*state_lines(pod), *(f"Event {line}" for line in said.events[-3:]), *(f"Log: {x}" for x in said.log[-6:])]


def check(machine: Machine) -> Iterator[Finding]:
    for pod in machine.pods:
        if pod.finished or pod.deleted:
            continue
        if not pod.ready:
            yield from _check_signatures(machine, pod)
            if pod.component or pod.operand:
                yield _judge(machine, pod)
            elif pod.gpus and not pod.host_users:
                yield USER_NAMESPACE(machine.name, "", state_lines(pod))
    yield from _check_cut_off(machine)


def _judge(machine: Machine, pod: Pod) -> Finding:
    waited = machine.view.waited(pod)
    kind: Kind = _FAILING.get(pod.component or "", OPERAND)
    if cannot_pull(pod):
        kind = DRIVER_PULL if pod.component == "driver" else kind
    elif crashes(pod):
        kind = CRASHING if pod.component == "plugin" else kind
    elif waited < (START_SECONDS if pod.operand else machine.view.stuck_after):
        kind = STARTING
    severity = ERROR if kind is OPERAND and pod.component in ("mps", "mig-manager") else ""
    return kind(machine.name, "", [*describe(machine, pod), f"Not ready for {duration(waited)}"], severity=severity)


def _check_signatures(machine: Machine, pod: Pod) -> Iterator[Finding]:
    said = machine.original_evidence(pod)
    # Once a container has started, the events of its sandbox are history.
    lines = [*(container.message for container in pod.containers), *(said.log if has_started(pod) else said.events)]
    for pattern, kind in _SIGNATURES:
        if kind in _OF_DRIVER_PODS and pod.component != "driver":
            continue
        line = next(filter(pattern.search, reversed(lines)), None)
        if (
            line
            and not _facts_know_better(machine, kind)
            and not (kind is runtime.NO_HANDLER and machine.awaits_toolkit)
        ):
            yield kind(machine.name, "", [*state_lines(pod)[:1], f"It says: {redact_foreign(line)}"])


def _facts_know_better(machine: Machine, kind: Kind) -> bool:
    """A log can be older than the cure, or tell of libraries in the image."""
    if not (machine.host and machine.was_read):
        return False
    if kind in (driver.FABRIC_MISMATCH, driver.FABRIC_STOPPED):
        # The operator's Fabric Manager runs in the driver pod, where the facts don't look.
        return machine.has_host_driver or not has_nvswitch(machine.host)
    return kind is mismatch.MISMATCH


def _check_cut_off(machine: Machine) -> Iterator[Finding]:
    cut_off = [
        pod.title for pod in machine.pods if any(_UNKNOWN_ERROR in line for line in machine.original_evidence(pod).log)
    ]
    if cut_off:
        reloaded = machine.facts.systemd_reload_time
        evidence = [f"{title} says: {_UNKNOWN_ERROR}" for title in cut_off]
        yield CUT_OFF(machine.name, "", [*evidence, f"systemd last reloaded at {moment(reloaded)}" if reloaded else ""])
