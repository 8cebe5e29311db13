# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The pods of the GPU stack that don't run, and the known causes in what pods say."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...module_utils._host.redaction import redact_foreign
from ..checks import hardware, next_boot
from ..checks.catalogue import Kind, declare
from ..cluster.evidence import excerpt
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
    "The driver's image can't be pulled.",
    "If the evidence says that it wasn't found, go back to a version that has a tag for this operating system and "
    "kernel. Otherwise correct the repository, its pull secret or the node's way to it.",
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
    "The device plugin keeps crashing.",
    "Read the log in the evidence. If the hosts weren't read, diagnose again with them.",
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
    "A container says NVML: Unknown Error, so it may not open its GPUs. This is no version mismatch.",
    "Delete the pod so that it is made anew. With CDI, or PASS_DEVICE_SPECS=true on the plugin, the runtime itself "
    "grants the devices, and a reload of systemd can't take them away.",
    layer=RUNTIME,
)
UNRESOLVABLE = declare(
    "cdi-device-unresolvable",
    "A container asks for a CDI device that no spec on the node has.",
    "For gpu=all, delete the node's toolkit pod, which writes the spec. For gpu=GPU-..., take DEVICE_LIST_STRATEGY out "
    "of devicePlugin.env.",
    layer=RUNTIME,
)
INOTIFY = declare(
    "inotify-exhausted",
    "A pod of the GPU stack can't watch files, because the host has no inotify instances or watches left.",
    "Raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl, and in /etc/sysctl.d.",
    layer=PLUGIN,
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
        (r"(?i)(cuda|error).*system not yet initialized", hardware.FABRIC),
        (r"infoROM is corrupted", hardware.BOARD),
        (r"(?i)(watcher|inotify).*(too many open files|no space left on device)", INOTIFY),
        (r'no runtime for \\?"nvidia[\w-]*\\?" is configured', runtime.NO_HANDLER),
        (r"nvidia-container-runtime[\w.-]*\\?\"?: (no such file|executable file not found)", runtime.NO_BINARY),
        (r"nvidia-cdi-hook\\?\"?: no such file", runtime.STALE_CDI),
        (r"unresolvable CDI devices \S*nvidia\.com", UNRESOLVABLE),
    )
)
_OF_DRIVER_PODS = (next_boot.NO_HEADERS, driver.SIGNATURE, driver.NOUVEAU, IN_USE, NO_HOTPLUG)
# A log shows less than the facts do.
_AS_LOGGED = {
    next_boot.NO_HEADERS: "The driver pod finds no headers for the node's kernel in the repositories that it reaches.",
    hardware.FABRIC: "CUDA says that the system isn't initialised yet, as it does until the NVLink fabric is up.",
    hardware.BOARD: "nvidia-smi reports a corrupt infoROM.",
}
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
    events, log = said.events[-3:], excerpt(said.log)
    return [*state_lines(pod), *(f"Event {line}" for line in events), *(f"Log: {line}" for line in log)]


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
    lines = [line for container in pod.containers for line in container.message.splitlines()]
    # Once a container has started, the events of its sandbox are history.
    lines += said.log if has_started(pod) else said.events
    for pattern, kind in _SIGNATURES:
        if (kind in _OF_DRIVER_PODS and pod.component != "driver") or (kind is INOTIFY and not pod.component):
            continue
        line = next(filter(pattern.search, lines), None)
        if (
            line
            and not _facts_know_better(machine, kind)
            and not (kind is runtime.NO_HANDLER and machine.awaits_toolkit)
        ):
            evidence = [*state_lines(pod)[:1], f"It says: {redact_foreign(line)}"]
            evidence += [
                f"fs.inotify.{name} is {limit}" for name, limit in machine.facts.inotify.items() if kind is INOTIFY
            ]
            yield kind(machine.name, _AS_LOGGED.get(kind, ""), evidence)


def _facts_know_better(machine: Machine, kind: Kind) -> bool:
    """A log can be older than the cure, or tell of libraries in the image."""
    if not (machine.host and machine.was_read):
        return False
    if kind is hardware.FABRIC and any(gpu.health and gpu.health.fabric_state for gpu in machine.facts.gpus):
        return True
    if kind in (driver.FABRIC_MISMATCH, hardware.FABRIC):
        # The operator's Fabric Manager runs in the driver pod, where the facts don't look.
        return machine.has_host_driver or not has_nvswitch(machine.host)
    return kind is mismatch.MISMATCH


def outlived_a_reload(machine: Machine, pod: Pod) -> bool:
    """Under systemd's cgroups, a reload takes away the devices that NVIDIA's hook has given a running container."""
    reloaded = machine.facts.systemd_reload_time
    exposed = machine.facts.runtime.systemd_cgroup is not False and not crashes(pod)
    return bool(reloaded and exposed and machine.view.now - machine.view.age(pod.created) <= reloaded)


def _check_cut_off(machine: Machine) -> Iterator[Finding]:
    cut_off = [pod for pod in machine.pods if any(_UNKNOWN_ERROR in x for x in machine.original_evidence(pod).log)]
    evidence = [f"{pod.title} says: {_UNKNOWN_ERROR}" for pod in cut_off]
    if any(outlived_a_reload(machine, pod) for pod in cut_off):
        summary = f"{CUT_OFF.cause} systemd has reloaded since it started, which takes away what NVIDIA's hook gave it."
        reloaded = f"systemd last reloaded at {moment(machine.facts.systemd_reload_time or 0)}"
        yield CUT_OFF(machine.name, summary, [*evidence, reloaded])
    elif cut_off:
        yield CUT_OFF(machine.name, "", evidence)
