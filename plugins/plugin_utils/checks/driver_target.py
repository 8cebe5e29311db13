# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a driver version and module type suit a host's GPUs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...module_utils._host.versions import version_key
from ..model.finding import DRIVER, Finding
from ..model.hosts import Host
from ..model.lookup import gpu_text, has_nvswitch, mixes_mig, name_of, own_gpus
from . import tables
from .catalogue import declare, in_order
from .rollout_kinds import DOWNGRADE

TOO_OLD = declare(
    "gpu-too-old",
    "The driver's branch no longer supports this generation of GPU.",
    "Set gpu_driver_version, or the version of the node's driver group, to a release of the last branch that does. "
    "Where NVIDIA has no image of that branch, as for Kepler, set gpu_driver_owner=host.",
    layer=DRIVER,
    waivable=True,
)
TOO_NEW = declare(
    "gpu-too-new",
    "The driver's branch is older than this generation of GPU.",
    "Set gpu_driver_version, or the version of the node's driver group, to a release of a newer branch.",
    layer=DRIVER,
    waivable=True,
)
WRONG_MODULE = declare(
    "gpu-module-type",
    "The GPU works with only one of the open and the proprietary kernel module, and the other is chosen.",
    "Set driver.kernelModuleType=auto in gpu_operator_values, or kernelModuleType in the node's driver group. "
    "For a driver on the host, install the other flavour of its packages.",
    layer=DRIVER,
    waivable=True,
)
KNOWN_BAD = declare(
    "driver-known-bad",
    "The driver version has a known fault on this kind of node.",
    "Choose another gpu_driver_version.",
    layer=DRIVER,
    waivable=True,
)
MIXED_MIG_FIX = (
    f"Move to a driver without the fault, such as {tables.MIXED_MIG_FIXED_IN}, "
    "or put MIG slices and whole GPUs on different nodes."
)


def check_driver_target(version: str, module_type: str | None, hosts: Iterable[Host]) -> list[Finding]:
    """`module_type` is open, proprietary, or anything else for the driver's own choice. No waiver is applied."""
    findings: list[Finding] = []
    for host in hosts:
        findings += check_generations(version, module_type, host)
        if version in tables.MIXED_MIG_HANG and mixes_mig(host):
            findings.append(known_mixed_mig_fault(name_of(host), version))
        if version in tables.FABRIC_MISMATCHED_IMAGES and has_nvswitch(host):
            summary = f"An image of driver {version} was published with a Fabric Manager that doesn't match it."
            findings.append(KNOWN_BAD(name_of(host), summary, ["The host has NVSwitches"]))
    return in_order(findings)


def module_type_for(host: Host) -> str:
    """The only kind that the host's GPUs work with, or `any`. A GPU that is newer than our table needs the open one."""
    generations = (tables.generation_of(gpu.device_id) for gpu in own_gpus(host))
    return min(filter(None, (g.only_module if g else tables.OPEN for g in generations)), default="any")


def is_older(version: str | None, other: str | None) -> bool:
    """As far as both go: a precompiled driver's version is its branch alone. An image digest has no order."""
    if not (version and other and tables.branch_of(version) and tables.branch_of(other)):
        return False
    one, two = (version_key(text.partition("-")[0]) for text in (version, other))
    return one[: len(two)] < two[: len(one)]


def check_downgrade(node: str, running: str | None, wanted: str | None) -> Iterator[Finding]:
    if is_older(wanted, running):
        yield DOWNGRADE(node, evidence=[f"It runs {running}, and would get {wanted}"])


def check_generations(version: str, module_type: str | None, host: Host) -> Iterator[Finding]:
    branch, node = tables.branch_of(version), name_of(host)
    by_generation: dict[tables.Generation, list[str]] = {}
    for gpu in own_gpus(host):
        generation = tables.generation_of(gpu.device_id)
        if generation:
            by_generation.setdefault(generation, []).append(gpu_text(gpu))
    for generation, gpus in by_generation.items():
        name, first, last = generation.name, generation.first_branch, generation.last_branch
        if branch and last and branch > last:
            yield TOO_OLD(node, f"Driver {version} ignores {name} GPUs; their last branch is {last}.", gpus)
        elif branch and branch < first:
            yield TOO_NEW(node, f"Driver {version} is too old for {name} GPUs; their first branch is {first}.", gpus)
        if module_type in (tables.OPEN, tables.PROPRIETARY) and generation.only_module not in (None, module_type):
            summary = f"{name} GPUs need the {generation.only_module} kernel module, not the {module_type} one."
            yield WRONG_MODULE(node, summary, gpus)


def mixed_mig_verdict(version: str) -> str:
    if tables.MIXED_MIG_HANG[version]:
        return f"NVIDIA lists {version} as affected by an NVML regression that hangs the device plugin"
    return f"{version} is likely affected by an NVML regression that hangs the device plugin; NVIDIA doesn't list it"


def known_mixed_mig_fault(node: str, version: str) -> Finding:
    verb = "can" if tables.MIXED_MIG_HANG[version] else "can likely"
    summary = f"With MIG slices beside whole GPUs, driver {version} {verb} hang pods in Pending and Terminating."
    return KNOWN_BAD(node, summary, [mixed_mig_verdict(version)], fix=MIXED_MIG_FIX)
