# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The hardware and driver layers, from a host's facts."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._host.driver import COMMAND_LINE, ModuleBlock
from ...module_utils._host.versions import same_version
from ..checks import driver_target, hardware, next_boot
from ..checks.catalogue import declare
from ..checks.problems import DPKG_BROKEN
from ..checks.refusals.supply import driver_settings
from ..cluster.evidence import excerpt
from ..model.finding import DRIVER, ERROR, INFO, WARNING, Finding
from ..model.hosts import Host
from ..model.lookup import gpu_identity, gpu_text, has_nvswitch, own_gpus, some
from . import mismatch
from .view import MIGRATE, REPAIR, Machine

NO_GPU = declare(
    "no-gpu",
    "The host has no NVIDIA GPU on its PCI bus.",
    "Take it out of gpu_hosts. If it should have one, check the card, its power and any passthrough.",
    INFO,
    DRIVER,
)
MISSING = declare(
    "driver-missing",
    "The host has GPUs, and neither a driver of its own nor the operator's.",
    "Install a driver on the host, or let the operator supply one: ansible-playbook gpuops.nvidia.install.",
    layer=DRIVER,
)
NOT_LOADED = declare(
    "driver-not-loaded",
    "A driver is installed, and its kernel module isn't loaded.",
    f"Run {REPAIR}. On the host, modprobe nvidia and dmesg say why it doesn't load.",
    layer=DRIVER,
)
NOUVEAU = declare(
    "gpu-bound-to-nouveau",
    "nouveau or nova has the GPU, so NVIDIA's driver can't take it.",
    "Blacklist nouveau, nova_core and nova_drm in /etc/modprobe.d, run update-initramfs -u -k all, and reboot.",
    layer=DRIVER,
)
SIGNATURE = declare(
    "secure-boot-rejected",
    "The kernel refuses NVIDIA's module, which no key that it trusts has signed.",
    "Use signed modules (linux-modules-nvidia packages, or driver.usePrecompiled), enrol your key with mokutil, or "
    "turn Secure Boot off.",
    layer=DRIVER,
)
BLOCKED = declare(
    "driver-module-blocked",
    "An entry in modprobe.d or on the kernel's command line keeps NVIDIA's module from loading, or a GPU from it.",
    "Remove what the evidence quotes. Then run update-initramfs -u -k all, for the command line also update-grub, and "
    "reboot.",
    layer=DRIVER,
)
NOT_INITIALISED = declare(
    "gpu-not-initialised",
    "A GPU is on the PCI bus, and the loaded driver hasn't taken it or can't start it.",
    "Read the kernel's lines in the evidence. If they name nothing to mend, drain the node and cut its power once.",
    layer=DRIVER,
)
UNUSABLE = declare(
    "driver-unusable",
    "The module is loaded, and nvidia-smi fails or hangs.",
    "Reinstall the driver if files are missing; otherwise drain and reboot the node.",
    layer=DRIVER,
)
UNLICENSED = declare(
    "vgpu-unlicensed",
    "The vGPU has no licence, and is slowed down.",
    "Check nvidia-gridd, its token and its way to the licence server.",
    layer=DRIVER,
)
FABRIC_MISMATCH = declare(
    "fabric-manager-mismatch",
    "Fabric Manager's version isn't exactly the driver's, so it doesn't start, and CUDA can't initialise.",
    f"Install both in one version: {REPAIR} -e gpu_host_driver_version=VERSION.",
    layer=DRIVER,
)
FABRIC_STOPPED = declare(
    "fabric-manager-stopped",
    "The host has NVSwitches, and Fabric Manager doesn't run. CUDA can't start without it.",
    "Run systemctl enable --now nvidia-fabricmanager. An NVLink 5 host also needs modprobe ib_umad.",
    layer=DRIVER,
)
FABRIC_MISSING = declare(
    "fabric-manager-missing",
    "The host has NVSwitches, and Fabric Manager isn't installed. CUDA can't start without it.",
    "Install nvidia-fabricmanager in the driver's version and run systemctl enable --now nvidia-fabricmanager.",
    layer=DRIVER,
)
COMPETING = declare(
    "driver-owners-compete",
    "The host and the operator both manage a driver.",
    f"Run {MIGRATE} to remove the host's, and find what installed it.",
    layer=DRIVER,
)
UNCOVERED = declare(
    "unattended-upgrades-uncovered",
    "unattended-upgrades may replace driver packages under the loaded module.",
    "Run ansible-playbook gpuops.nvidia.prepare.",
    WARNING,
    DRIVER,
)
BAD_PATTERN = declare(
    "unattended-upgrades-bad-pattern",
    "An entry of Unattended-Upgrade::Package-Blacklist is no regular expression, and protects nothing.",
    "Remove it from /etc/apt/apt.conf.d. Entries are regular expressions matched from a name's start, not globs.",
    WARNING,
    DRIVER,
)

_BROKEN_SMI = ("timeout", "library-missing", "smi-mismatch", "unknown-error", "no-devices", "not-loaded", "failed")


def check(machine: Machine) -> Iterator[Finding]:
    host = machine.host
    if host is None or not host.facts:
        return
    yield from hardware.check(host, machine.name)
    yield from _check_packages(machine)
    yield from mismatch.check(machine)
    yield from _check_gpus(machine)
    if not machine.facts.gpus and "gpus" not in machine.facts.unread:
        expected = machine.facts.install_method not in ("none", "unknown") or (machine.node and machine.node.has_gpu)
        evidence = [f"Driver installation: {machine.facts.install_method}"]
        yield NO_GPU(machine.name, "", evidence, severity=ERROR if expected else "")
    yield from _check_blocks(machine, host)
    if not own_gpus(host):
        return
    yield from _check_owners(machine)
    if machine.facts.versions.loaded:
        yield from _check_taken(machine, host)
        yield from _check_next_boot(machine, host)
    elif not {"versions", "packages", "install_method"} & machine.facts.unread.keys():
        yield from _check_unloaded(machine, host)
    if machine.has_host_driver and has_nvswitch(host):
        yield from _check_fabric(machine)


def _check_packages(machine: Machine) -> Iterator[Finding]:
    protection = machine.facts.unattended_upgrades
    if protection.uncovered:
        names, off = protection.uncovered, protection.enabled is False
        evidence = [f"Neither blacklisted nor held: {some(names, 30)}", "It is switched off for now" if off else ""]
        yield UNCOVERED(machine.name, "", evidence, severity=INFO if off else "")
    if protection.invalid:
        yield BAD_PATTERN(machine.name, "", protection.invalid)
    if machine.facts.dpkg_broken:
        yield DPKG_BROKEN(machine.name, "", [f"Half installed: {some(machine.facts.dpkg_broken)}"], severity=WARNING)


def _check_gpus(machine: Machine) -> Iterator[Finding]:
    status = machine.facts.smi.status
    said = [f"nvidia-smi: {line}" for line in (machine.facts.smi.message or "").splitlines()] or [
        f"nvidia-smi: {status}"
    ]
    taken = [gpu for gpu in machine.facts.gpus if (gpu.driver or "").lower().startswith(("nouveau", "nova"))]
    if taken:
        yield NOUVEAU(machine.name, "", (f"{gpu_text(gpu)} is bound to {gpu.driver}" for gpu in taken))
    if status in _BROKEN_SMI and machine.facts.versions.loaded:
        yield UNUSABLE(machine.name, "", [*said, *machine.kernel_log("init-failed", "xid")])
    if machine.facts.smi.licensed is False:
        yield UNLICENSED(machine.name, "", ["nvidia-smi -q: Unlicensed"])


def _check_blocks(machine: Machine, host: Host) -> Iterator[Finding]:
    facts = machine.facts

    def bites(block: ModuleBlock) -> bool:
        if block.stops == "device":  # beside a GPU that the driver has, that is what the admin wants
            return machine.has_host_driver and bool(facts.gpus) and not own_gpus(host) and not machine.is_for_vms
        if not (own_gpus(host) and (machine.has_host_driver or block.stops == "kernel")):
            return False  # the operator's pod has a modprobe.d of its own
        if block.source == COMMAND_LINE and block.module in facts.modules_loaded:
            return False  # it was in force when the module loaded
        # CUDA asks for nvidia_uvm by its name, which a blacklist doesn't stop.
        return block.stops != "autoload" or (block.module == "nvidia" and not facts.versions.loaded)

    if blocks := list(filter(bites, facts.module_blocks)):
        loaded = all(block.module in facts.modules_loaded and block.stops != "device" for block in blocks)
        summary = f"{blocks[0].module} is loaded, and {blocks[0].source} will keep it from loading after a reboot."
        yield BLOCKED(machine.name, summary if loaded else "", (f"{block.source}: {block.line}" for block in blocks))


def _check_taken(machine: Machine, host: Host) -> Iterator[Finding]:
    facts, gpus = machine.facts, own_gpus(host)
    failed = {event.details.get("address") for event in facts.kernel_log if event.id == "init-failed"}
    # A later try may have started it, and then nvidia-smi knows it.
    unlisted = [gpu for gpu in gpus if gpu.address in failed or any(other.health for other in gpus)]
    unlisted = [gpu for gpu in unlisted if gpu.driver == "nvidia" and not gpu.health]
    unbound = [gpu for gpu in gpus if gpu.driver is None and gpu.device_id and facts.platform != "jetson"]
    idle = [*unlisted, *unbound] if facts.smi.status in ("ok", "no-devices") else []
    if not idle or (host.expected_resources and machine.offers_gpus):
        return
    yield from _check_fit(machine)
    lines = [line for gpu in idle for line in excerpt(hardware.kernel_lines_on(facts, gpu))]
    logged = [*(line for line in lines if "NVRM" in line or "fail" in line), *machine.kernel_log("init-failed")]
    if logged or not machine.node:  # a Node that offers too few has a finding of its own
        evidence = dict.fromkeys((*map(gpu_identity, idle), *lines, *logged))
        yield NOT_INITIALISED(machine.name, "", evidence, severity="" if logged else WARNING)


def _check_fit(machine: Machine) -> Iterator[Finding]:
    if machine.kernel_log("legacy-gpu"):
        yield driver_target.TOO_OLD(machine.name, "", machine.kernel_log("legacy-gpu"))
    if machine.kernel_log("needs-proprietary", "needs-open"):
        yield driver_target.WRONG_MODULE(machine.name, "", machine.kernel_log("needs-proprietary", "needs-open"))


def _check_owners(machine: Machine) -> Iterator[Finding]:
    # A driver pod that finds a working host driver leaves by itself, before its main container starts.
    pods = [pod for pod in machine.running("driver") if pod.phase == "Running" or pod.restarts]
    if machine.has_host_driver and (pods or "operator" in machine.facts.install_methods):
        packages = [p["name"] for p in machine.facts.packages if (p["kind"], p["state"]) == ("driver", "installed")]
        evidence = [
            f"The host's driver: {machine.facts.versions.on_disk or machine.facts.versions.library}",
            f"From the packages {some(packages)}" if packages else "From a runfile",
            f"The operator's driver: {machine.facts.versions.operator or 'not installed yet'}",
            *(f"Driver pod {pod.title}" for pod in pods),
        ]
        yield COMPETING(machine.name, "", evidence)


def _check_next_boot(machine: Machine, host: Host) -> Iterator[Finding]:
    view = machine.view
    if machine.running("driver") or "operator" in machine.facts.install_methods:
        if view.cluster and machine.node and view.policy_spec:
            yield from next_boot.check_headers(host, driver_settings(view.policy_spec, machine.node, view.cluster))
        else:
            yield from next_boot.check_headers(host, {}, sure=False)
    elif machine.facts.platform != "jetson":  # whose module has another name
        yield from next_boot.check_host_module(host)


def _check_unloaded(machine: Machine, host: Host) -> Iterator[Finding]:
    if machine.facts.platform == "jetson":
        return
    rejected = machine.kernel_log("signature-rejected")
    if rejected:
        yield SIGNATURE(machine.name, "", rejected)
    yield from _check_fit(machine)
    if machine.has_host_driver:
        module = machine.facts.versions.on_disk or "none"
        evidence = [
            f"Module on disk for kernel {machine.facts.kernel.running}: {module}",
            *next_boot.dkms_lines(host),
            "Secure Boot is on, so the module needs a signature that the kernel trusts"
            if host.facts.secure_boot
            else "",
            next_boot.next_boot_fault(host),
            *(f"Kernel log: {line}" for line in excerpt(host.facts.kernel_lines)),
        ]
        yield NOT_LOADED(machine.name, "", evidence)
    elif not machine.running("driver"):
        yield MISSING(machine.name, "", map(gpu_text, own_gpus(host)))


def _check_fabric(machine: Machine) -> Iterator[Finding]:
    manager, driver = machine.facts.versions.fabric_manager, machine.facts.versions.library
    service = machine.facts.fabric_manager
    log = [f"Its log: {event.line}" for event in service.log]
    if manager and driver and not same_version(manager, driver):
        summary = f"Fabric Manager is {manager}, and the driver {driver}."
        evidence = [f"The service is {service.state or 'not known to run'}", *log]
        yield FABRIC_MISMATCH(machine.name, summary, evidence, fix=FABRIC_MISMATCH.fix.replace("VERSION", driver))
    elif "fabric_manager" not in machine.facts.unread:
        state = service.state if service.installed else "not installed"
        # Some guests see switches that the hypervisor manages.
        idle = any(event.id == "no-switch" for event in service.log)
        if state not in (None, "active") and not idle:
            kind = FABRIC_STOPPED if service.installed else FABRIC_MISSING
            yield kind(machine.name, "", [f"nvidia-fabricmanager is {state}", *log])
