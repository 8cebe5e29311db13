# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The faults of a host's GPUs and switches, from its facts. Diagnosis, plan and proof share them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...module_utils._host.gpus import Gpu
from ...module_utils._host.health import Health
from ...module_utils._host.logs import Event
from ..model.facts import Facts
from ..model.finding import ERROR, HARDWARE, WARNING, Finding
from ..model.hosts import Host
from ..model.lookup import gpu_identity, has_nvswitch, name_of, own_gpus, some
from . import xids
from .catalogue import Kind, declare
from .xids import Action

_REBOOT = (
    "Drain and reboot the node: the repair playbook does that where the driver is the host's, and patch with "
    "gpu_patch_scope=reboot and gpu_expected_resources where it is the operator's. If the fault returns, report it "
    "to the vendor."
)
_VENDOR = "Keep workloads off the GPU, and give its vendor the evidence with the file that nvidia-bug-report.sh writes."

LOST = declare(
    "gpu-lost",
    "A GPU has fallen off the bus.",
    f"{_REBOOT} A GPU that stays away needs a cut of the power, or to be reseated.",
    layer=HARDWARE,
)
NO_ADDRESS_SPACE = declare(
    "gpu-no-address-space",
    "A GPU got no PCI address space for one of its BARs, so the driver can't take it.",
    "Turn on Above 4G Decoding in the firmware, or boot with pci=realloc. A virtual machine needs UEFI and a 64-bit "
    "MMIO window that holds the memory of all its GPUs.",
    layer=HARDWARE,
)
BOARD = declare(
    "gpu-hardware-fault",
    "nvidia-smi reports a corrupt infoROM, a loose power cable or an interrupt fault.",
    "Have the GPU checked or replaced.",
    layer=HARDWARE,
)
MEMORY_FAILED = declare(
    "gpu-memory-failed", "A GPU's memory is past repair, so the GPU must be replaced.", _VENDOR, layer=HARDWARE
)
MEMORY_ERRORS = declare(
    "gpu-memory-errors",
    "A GPU has had uncorrectable ECC errors since its last reset, or waits for one to take bad memory out of use.",
    _REBOOT,
    layer=HARDWARE,
)
RECOVERY = declare("gpu-recovery-needed", "The driver asks for a GPU's recovery.", _REBOOT, layer=HARDWARE)
XID = declare(
    "gpu-xid",
    "The driver has logged an Xid or SXid that asks for action, and nothing has cleared it.",
    _REBOOT,
    layer=HARDWARE,
)
NVLINK = declare("nvlink-down", "A GPU has fewer active NVLinks than it should.", _REBOOT, layer=HARDWARE)
FABRIC = declare(
    "fabric-not-ready",
    "A GPU hasn't joined the NVLink fabric, or calls it unhealthy.",
    "Read Fabric Manager's log. Restart it, or the operator's driver pod, on the drained node. In a virtual machine or "
    "a rack with shared switches, ask whoever runs the switches.",
    layer=HARDWARE,
)
SLOWDOWN = declare(
    "gpu-slowed-down",
    "A GPU's hardware holds its clocks at half or less.",
    "For a thermal slowdown check the cooling, and for a power brake the power supplies and their feeds.",
    layer=HARDWARE,
)
ALREADY_FAULTY = declare(
    "hardware-already-faulty",
    "The node's hardware has a fault before anything is changed.",
    "The diagnose playbook says what cures it. To leave the node alone, name it in gpu_skip_nodes.",
    WARNING,
    HARDWARE,
    harmless="The fault is there with or without the run, and the proof after the node's turn fails on any new one.",
)

_FIXES = {
    Action.REPLACE: _VENDOR,
    Action.INSPECT: "Have the node checked by someone on site.",
    Action.WATCH: "Look the code up in NVIDIA's Xid catalogue, and report it to the vendor if it returns.",
}
_BOARD_FAULTS = {
    "inforom-corrupt": "nvidia-smi reports a corrupt infoROM",
    "power-cable": "nvidia-smi reports a loose power cable",
    "interrupt-fault": "nvidia-smi reports an interrupt fault",
}
_MOST_RETIRED_PAGES = 60  # from which on NVIDIA takes a GPU back
_GRAVEST_FIRST = (Action.REPLACE, Action.INSPECT, Action.REBOOT, Action.RESET, Action.WATCH)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    gpu: Gpu  # of a switch, or a GPU that has left the bus, only the address is known
    what: str  # without counts, so that it reads the same as long as it lasts
    action: Action
    evidence: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """A virtual machine's addresses can change with a reboot."""
        return f"{self.gpu.uuid or self.gpu.address}: {self.what}"

    @property
    def is_error(self) -> bool:
        return self.action is not Action.WATCH

    @property
    def reboot_cures(self) -> bool:
        return self.action in (Action.RESET, Action.REBOOT)

    def __str__(self) -> str:
        return f"{self.gpu.address or 'A GPU'}: {self.what}"


def faults_of(host: Host) -> list[Fault]:
    """The gravest first."""
    gpus = own_gpus(host)
    found = [
        *_from_smi(host.facts),
        *(fault for gpu in gpus for fault in _of_gpu(gpu)),
        *_of_links(host, [gpu for gpu in gpus if gpu.mig_mode != "enabled"]),
        *(fault for event in host.facts.kernel_log if not event.cleared for fault in _from_log(host.facts, event)),
    ]
    for_guests = {gpu.address for gpu in host.facts.gpus} - {gpu.address for gpu in gpus}
    found = [fault for fault in found if fault.gpu.address not in for_guests]
    return sorted(found, key=lambda fault: _GRAVEST_FIRST.index(fault.action))


def errors_of(host: Host) -> list[Fault]:
    return [fault for fault in faults_of(host) if fault.is_error]


def check(host: Host, node: str) -> Iterator[Finding]:
    by_kind = defaultdict(list)
    for fault in faults_of(host):
        by_kind[fault.kind].append(fault)
    for kind, faults in by_kind.items():
        fix = _FIXES.get(faults[0].action, "") if kind is XID else ""
        severity = ERROR if faults[0].is_error else WARNING
        yield kind(node, summary_of(faults), _evidence(host, faults), fix=fix, severity=severity)


def already_faulty(host: Host, faults: list[Fault]) -> Finding:
    return ALREADY_FAULTY(name_of(host), f"Faulty before this run. {summary_of(faults)}", _evidence(host, faults))


def summary_of(faults: Iterable[Fault]) -> str:
    addresses = defaultdict(list)
    for fault in faults:
        addresses[fault.what].append(fault.gpu.address)
    places = {what: some(dict.fromkeys(filter(None, found)), 3) for what, found in addresses.items()}
    return " ".join(f"{at or 'A GPU'}: {what}." for what, at in list(places.items())[:3])


def kernel_lines_on(facts: Facts, gpu: Gpu) -> list[str]:
    return [f"Kernel log: {line}" for line in facts.kernel_lines if gpu.address and _slot(gpu.address) in line]


def _evidence(host: Host, faults: list[Fault]) -> list[str]:
    lines = []
    for fault in faults:
        lines += [gpu_identity(fault.gpu) if fault.gpu.device_id else "", *fault.evidence]
        if fault.action is Action.REPLACE:  # what a vendor asks for
            board = {"Part number": fault.gpu.part_number, "VBIOS": fault.gpu.vbios, "driver": host.driver_version}
            lines += [", ".join(f"{name} {value or 'unknown'}" for name, value in board.items()), _counts(fault.gpu)]
            lines += [line for line in kernel_lines_on(host.facts, fault.gpu) if "Xid" in line][:5]
    return list(dict.fromkeys(lines))


def _counts(gpu: Gpu) -> str:
    health = gpu.health or Health()
    counts = {
        "uncorrectable ECC errors since its reset": health.ecc_uncorrectable,
        "uncorrectable ECC errors ever": health.ecc_uncorrectable_ever,
        "remapped rows": health.remapped_rows,
        "retired pages": health.retired_pages,
    }
    known = "; ".join(f"{name}: {count}" for name, count in counts.items() if count is not None)
    return known and f"{gpu.address} counts {known}"


def _slot(address: str) -> str:
    """An Xid's line leaves the function out."""
    return address.lower().partition(".")[0]


def _gpu_at(facts: Facts, address: str | None) -> Gpu:
    found = (gpu for gpu in facts.gpus if address and _slot(gpu.address or "") == _slot(address))
    return next(found, Gpu(address))


def _from_smi(facts: Facts) -> Iterator[Fault]:
    said = tuple(f"nvidia-smi: {line}" for line in (facts.smi.message or facts.smi.status).splitlines())
    for address in facts.smi.addresses or (None,):
        if facts.smi.status == "gpu-lost":
            yield Fault(LOST, _gpu_at(facts, address), "nvidia-smi can't reach it", Action.REBOOT, said)
        elif facts.smi.status in _BOARD_FAULTS:
            action = Action.REPLACE if facts.smi.status == "inforom-corrupt" else Action.INSPECT
            yield Fault(BOARD, _gpu_at(facts, address), _BOARD_FAULTS[facts.smi.status], action, said)


def _of_gpu(gpu: Gpu) -> Iterator[Fault]:
    health = gpu.health or Health()
    if gpu.responds is False:
        yield Fault(LOST, gpu, xids.CODES[xids.LOST][1], Action.REBOOT, ("Its PCI configuration reads as all ones",))
    past_repair = {
        "a memory row could not be remapped": health.remap_failed,
        "its SRAM has had more uncorrectable ECC errors than NVIDIA allows": health.sram_threshold_exceeded,
        "the driver calls its memory unrepairable": health.unrepairable,
        "it has retired as many memory pages as it may": (health.retired_pages or 0) >= _MOST_RETIRED_PAGES,
    }
    until_reset = {
        "it has had uncorrectable ECC errors since its last reset": health.ecc_uncorrectable,
        "a row remap waits for a reset": health.remap_pending,
        "a page's retirement waits for a reset": health.retirement_pending,
        "a repair of its memory waits for a reset": health.repair_pending,
    }
    yield from (Fault(MEMORY_FAILED, gpu, what, Action.REPLACE) for what, holds in past_repair.items() if holds)
    for what in (what for what, holds in until_reset.items() if holds):
        yield Fault(MEMORY_ERRORS, gpu, what, Action.RESET, (_counts(gpu),))
    if health.recovery_action not in (None, "None"):
        yield _recovery(gpu, str(health.recovery_action), f"nvidia-smi -q asks for: {health.recovery_action}")
    if health.slowdown:
        # Without a reason beside it, the flag is also up for a moment while the clocks change.
        action = Action.INSPECT if set(health.slowdown) - {"HW Slowdown"} else Action.WATCH
        yield Fault(SLOWDOWN, gpu, f"{health.slowdown[-1]} is active", action)
    yield from _of_fabric(gpu, health)


def _recovery(gpu: Gpu, asked: str, evidence: str) -> Fault:
    action = Action.INSPECT if "IMEX" in asked else Action.REBOOT
    return Fault(RECOVERY, gpu, f"the driver asks for the recovery action {asked}", action, (evidence,))


def _of_fabric(gpu: Gpu, health: Health) -> Iterator[Fault]:
    if health.fabric_state in ("Not Started", "In Progress"):
        yield Fault(FABRIC, gpu, f"its fabric state is {health.fabric_state}, not Completed", Action.INSPECT)
    elif health.fabric_state == "Completed" and health.fabric_status not in (None, "Success"):
        yield Fault(FABRIC, gpu, f"joining the fabric has ended with {health.fabric_status}", Action.INSPECT)
    elif health.fabric_faults:
        action = Action.INSPECT if any("Unhealthy" in line for line in health.fabric_faults) else Action.WATCH
        yield Fault(FABRIC, gpu, f"its fabric reports {health.fabric_faults[0]}", action, health.fabric_faults)


def _of_links(host: Host, gpus: list[Gpu]) -> Iterator[Fault]:
    """A card without a bridge has inactive links too. So GPUs are compared, and only in a fabric is it an error."""
    links = {gpu: gpu.health.nvlinks_up for gpu in gpus if gpu.health and gpu.health.nvlinks_up is not None}
    for gpu, up in links.items():
        most = max(count for other, count in links.items() if other.device_id == gpu.device_id)
        in_fabric = has_nvswitch(host) or (gpu.health and gpu.health.fabric_state == "Completed")
        evidence = (f"{gpu.address} has {up} active links, and the best of its kind here {most}",)
        if 0 < up < most:
            yield Fault(
                NVLINK, gpu, "some of its NVLinks are down", Action.RESET if in_fabric else Action.WATCH, evidence
            )
        elif not up and in_fabric and len(links) > 1 and not host.facts.nvlink_disabled:
            yield Fault(NVLINK, gpu, "all of its NVLinks are down", Action.RESET, evidence)


def _from_log(facts: Facts, event: Event) -> Iterator[Fault]:
    gpu, line = _gpu_at(facts, event.details.get("address")), f"Kernel log: {event.line}"
    if event.id == "gpu-lost" or (event.id == "no-response" and gpu.driver is None):
        yield Fault(LOST, gpu, xids.CODES[xids.LOST][1], Action.REBOOT, (line,))
    elif event.id in ("bar-invalid", "bar-unassigned"):
        # The kernel often finds room at a second try, and then the driver has the GPU.
        refused = event.id == "bar-invalid" or (facts.versions.loaded and facts.smi.status in ("ok", "no-devices"))
        unusable = gpu.driver is None or (event.id == "bar-invalid" and gpu.driver == "nvidia" and not gpu.uuid)
        if gpu.device_id and refused and unusable:
            yield Fault(NO_ADDRESS_SPACE, gpu, "one of its BARs got no PCI address space", Action.INSPECT, (line,))
    elif event.id in ("xid", "sxid") and event.details.get("code", "").isdecimal():
        yield from _from_xid(facts, gpu, event, f"{line} ({event.count} times)" if event.count > 1 else line)


def _from_xid(facts: Facts, gpu: Gpu, event: Event, line: str) -> Iterator[Fault]:
    code, cause = int(event.details["code"]), event.details.get("cause")
    if code == xids.RECOVERY:
        asked = event.details.get("action", "None")
        if asked != "None" and not (gpu.health and gpu.health.recovery_action):  # else nvidia-smi knows better
            yield _recovery(gpu, asked, line)
        return
    # Each program that a fault has ended gets a line, and these can push the fault's own out of the log.
    own = (other.details for other in facts.kernel_log if other.details.get("code") == cause)
    if cause and not any(details.get("address") == event.details.get("address") for details in own):
        code = int(cause)
    verdict = xids.judge(code, event.details.get("severity", ""))
    if code == xids.NVLINK and (bits := int(event.details.get("bits", "0"), 16)) and not bits & ~xids.NVLINK_HARMLESS:
        return
    if code == xids.LOST:
        yield Fault(LOST, gpu, xids.CODES[code][1], Action.REBOOT, (line,))
    elif verdict and not _is_over(facts, gpu, code, verdict[0]):
        yield Fault(XID, gpu, f"{'SXid' if event.id == 'sxid' else 'Xid'} {code}, {verdict[1]}", verdict[0], (line,))


def _is_over(facts: Facts, gpu: Gpu, code: int, action: Action) -> bool:
    """A reset leaves no line in the log. It shows in what the GPUs say now."""
    if action not in (Action.RESET, Action.REBOOT):
        return False
    states = [each.health or Health() for each in ([gpu] if gpu.device_id else facts.gpus)]
    health = gpu.health or Health()
    if code == xids.PENDING and (health.remap_pending, health.retirement_pending) != (None, None):
        return True  # nvidia-smi says whether it still waits, except under MIG
    if code in xids.MEMORY and health.ecc_uncorrectable == 0 and health.ecc_uncorrectable_ever:
        return True
    return bool(states) and all(state.recovery_action == "None" for state in states)
