# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Asking nvidia-smi, and reading its answers."""

from __future__ import annotations

import re
import threading
import time
from dataclasses import dataclass, replace

from .driver import OPERATOR_ROOT, library_path
from .health import Health, health_of, parse_links, parse_report
from .system import Result, System
from .versions import DRIVER_VERSION

_ADDRESS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"

# Status, text, exit code. The text decides first, since the codes vary between releases.
_FAILURES = (
    ("mismatch", "Driver/library version mismatch", 18),
    ("smi-mismatch", "Mismatch in versions between nvidia-smi and NVML", None),
    ("not-loaded", "couldn't communicate with the NVIDIA driver", 9),
    ("library-missing", "couldn't find libnvidia-ml.so", 12),
    ("permission", "Insufficient Permissions", 4),
    ("gpu-lost", "Unable to determine the device handle", 15),
    ("unknown-error", "Failed to initialize NVML: Unknown Error", None),
    ("no-devices", "No devices were found", 6),
    ("inforom-corrupt", "infoROM is corrupted", 14),
    ("power-cable", "external power cables", 8),
    ("interrupt-fault", "interrupt issue", 10),
)
_VALIDATIONS = "/run/nvidia/validations"
_DRIVER_READY = f"{_VALIDATIONS}/.driver-ctr-ready"
_STILL_LISTS_GPUS = ("ok", "gpu-lost", "inforom-corrupt")
_LIST = ("-L",)
_DETAILS = ("--query-gpu=uuid,pci.bus_id,mig.mode.current,mig.mode.pending", "--format=csv,noheader")
# One field that a driver doesn't know fails a whole --query-gpu, while -q just lacks it.
_REPORT = ("-q",)
_LINKS = ("nvlink", "-s")


@dataclass(frozen=True)
class Smi:
    status: str
    rc: int | None = None
    message: str = ""
    addresses: tuple[str, ...] = ()  # of the GPUs that the message names
    library_version: str | None = None
    driver_version: str | None = None
    cuda_version: str | None = None
    licensed: bool | None = None
    unanswered: tuple[str, ...] = ()  # the questions about health that hung


@dataclass(frozen=True)
class ListedGpu:
    index: int
    name: str
    uuid: str
    mig_devices: tuple[str, ...] = ()
    address: str | None = None
    mig_mode: str | None = None
    mig_pending: str | None = None
    serial: str | None = None
    part_number: str | None = None
    vbios: str | None = None
    health: Health | None = None


def pci_address(text: str) -> str:
    """The spelling of /sys, from nvidia-smi's 00000000:4B:00.0."""
    domain, _colon, rest = text.lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}"


def parse_result(result: Result) -> Smi:
    if result.timed_out:
        return Smi("timeout", message=result.stderr)
    output = result.output
    by_text = [status for status, text, _code in _FAILURES if text in output]
    by_code = [status for status, _text, code in _FAILURES if code == result.rc]
    status = next(iter(by_text + by_code), "ok" if result.ok else "failed")
    # The table lists the users' processes, which are none of our business.
    prose = [line.strip() for line in output.splitlines() if line.strip() and line.lstrip()[0] not in "|+"]
    message = "" if status == "ok" else "\n".join(prose)[:1000]
    return Smi(
        status=status,
        rc=result.rc,
        message=message,
        addresses=tuple(sorted({pci_address(address) for address in re.findall(_ADDRESS, message)})),
        library_version=_first(rf"NVML library version: ({DRIVER_VERSION})", output),
        driver_version=_first(rf"(?:Driver|KMD) Version: ({DRIVER_VERSION})", output),
        cuda_version=_first(r"CUDA (?:UMD )?Version: (\d+\.\d+)", output),
    )


def parse_list(output: str) -> list[ListedGpu]:
    """The output of `nvidia-smi -L`."""
    gpus: list[ListedGpu] = []
    for line in output.splitlines():
        gpu = re.match(r"GPU (\d+): (.*?)\s+\(UUID: ([^)]+)\)", line)
        mig = re.match(r"\s+MIG (\S+)\s+Device", line)
        if gpu:
            gpus.append(ListedGpu(int(gpu[1]), gpu[2], gpu[3]))
        elif mig and gpus:
            gpus[-1] = replace(gpus[-1], mig_devices=(*gpus[-1].mig_devices, mig[1]))
    return gpus


def add_details(gpus: list[ListedGpu], csv: str) -> list[ListedGpu]:
    """Join in the rows of a query for uuid, pci.bus_id, mig.mode.current and mig.mode.pending."""
    modes = {"Enabled": "enabled", "Disabled": "disabled"}
    rows = {
        uuid: {"address": pci_address(address), "mig_mode": modes.get(mode), "mig_pending": modes.get(pending)}
        for uuid, address, mode, pending in re.findall(rf"^(\S+), ({_ADDRESS}), ([^,\n]+)(?:, (\S+))?", csv, re.M)
    }
    return [replace(gpu, **rows.get(gpu.uuid, {})) for gpu in gpus]  # type: ignore[arg-type]


def add_health(gpus: list[ListedGpu], report: str, links: str) -> list[ListedGpu]:
    """Join in the output of `-q` and of `nvlink -s`."""
    reports = {pci_address(bus): found for bus, found in parse_report(report).items() if re.fullmatch(_ADDRESS, bus)}
    by_uuid, up = {found.get("GPU UUID"): found for found in reports.values()}, parse_links(links)

    def joined(gpu: ListedGpu) -> ListedGpu:
        found = reports.get(gpu.address or "") or by_uuid.get(gpu.uuid)
        if not found:
            return gpu
        return replace(
            gpu,
            serial=found.get("Serial Number"),
            part_number=found.get("Board Part Number"),
            vbios=found.get("VBIOS Version"),
            health=health_of(found, up.get(gpu.uuid)),
        )

    return [joined(gpu) for gpu in gpus]


def parse_licence(report: str) -> bool | None:
    """Whether `nvidia-smi -q` shows every vGPU as licensed."""
    states = re.findall(r"License Status\s*: (Licensed|Unlicensed)", report)
    return "Unlicensed" not in states if states else None


def is_vgpu(name: str) -> bool:
    """A vGPU's name ends in its profile, as in L4-12Q. "GRID" alone also names physical boards."""
    return re.search(r"-\d+[ABCQ]$", name) is not None


def read_smi(system: System, module_loaded: bool, timeout: float) -> tuple[Smi, list[ListedGpu]]:
    """Asks the host's nvidia-smi, or else that of the operator's driver. All calls together get `timeout` seconds."""
    program, env = "nvidia-smi", {}
    if not system.which(program):
        program, env = f"{OPERATOR_ROOT}/usr/bin/nvidia-smi", {"LD_PRELOAD": library_path(system, OPERATOR_ROOT) or ""}
        # While the driver container starts or stops, an answer means nothing, and a call would hold the module.
        if not system.which(program) or (system.is_dir(_VALIDATIONS) and not system.exists(_DRIVER_READY)):
            return Smi("absent"), []
    if not system.live:
        return Smi("not-run"), []
    if not module_loaded:
        return Smi("not-loaded", message="nvidia-smi was not run, since it would load the kernel module"), []
    deadline = time.monotonic() + timeout
    # This one goes alone: on a stuck GPU, each call leaves a process that nothing can kill.
    smi = parse_result(system.run([program], timeout, env))
    if smi.status not in _STILL_LISTS_GPUS:
        return smi, []
    answers = dict.fromkeys((_LIST, _DETAILS, _REPORT, _LINKS), Result(None))

    def ask(arguments: tuple[str, ...]) -> None:
        answers[arguments] = system.run([program, *arguments], max(deadline - time.monotonic(), 0), env)

    threads = [threading.Thread(target=ask, args=(arguments,), daemon=True) for arguments in answers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    hung = [arguments[0] for arguments, result in answers.items() if result.timed_out]
    if answers[_LIST].timed_out or answers[_DETAILS].timed_out:
        return Smi("timeout", message=f"nvidia-smi {hung[0]} gave no answer within {timeout:g} seconds"), []
    listing, details, report, links = (result.stdout for result in answers.values())
    gpus = add_health(add_details(parse_list(listing), details), report, links)
    licensed = parse_licence(report) if any(is_vgpu(gpu.name) for gpu in gpus) else None
    return replace(smi, licensed=licensed, unanswered=tuple(hung)), gpus


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None
