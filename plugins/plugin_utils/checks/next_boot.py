# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the node will have a driver after its next boot."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._host.versions import same_version
from ..kube.api import Object
from ..model.finding import DRIVER, WARNING, Finding
from ..model.hosts import Host
from ..model.lookup import dig, name_of
from ..operator import headers
from . import tables
from .catalogue import declare
from .patch_kinds import BOOT_CHOICE

NO_MODULE = declare(
    "next-boot-no-driver",
    "The kernel that boots next has no NVIDIA module that matches the host's libraries.",
    "Install that kernel's headers and run dkms autoinstall -k KERNEL, or install its linux-modules-nvidia package. "
    "Don't reboot before that.",
    layer=DRIVER,
)
NO_HEADERS = declare(
    headers.NO_HEADERS,
    "The driver pod builds its module at each boot, and no repository offers headers for the kernel that boots next.",
    "Install a kernel whose headers are in the archive, name a repository that has them in driver.repoConfig, or use "
    "driver.usePrecompiled.",
    layer=DRIVER,
    waivable=True,
    harmless="The host's apt only hints at it. The driver image tries its own sources before the node's cordon.",
)


def check_older_kernel(host: Host) -> Iterator[Finding]:
    if kernel := host.rehearsal.kernel:
        summary = f"The saved driver doesn't fit {host.facts.kernel.next}, so {kernel} becomes GRUB's default."
        yield BOOT_CHOICE(
            name_of(host), summary, fix="Once a driver that fits is on offer, `patch` boots the newer one."
        )


def next_boot_fault(host: Host) -> str:
    """Why the host's own driver won't work after a reboot, if so."""
    kernel, library = host.facts.kernel, host.facts.versions.library
    module = kernel.next_module_version
    if kernel.next_has_module is False:
        return f"Kernel {kernel.next}, which boots next, has no NVIDIA module."
    if module and library and not same_version(module, library):
        return f"Kernel {kernel.next}, which boots next, has module {module}, and the library is {library}."
    return ""


def check_host_module(host: Host) -> Iterator[Finding]:
    fault = next_boot_fault(host)
    if fault:
        kernel = host.facts.kernel
        evidence = [
            f"Running kernel: {kernel.running}",
            f"Headers for {kernel.next}: {'installed' if kernel.next_headers_installed else 'not installed'}",
            *dkms_lines(host),
        ]
        yield NO_MODULE(name_of(host), fault, evidence, fix=NO_MODULE.fix.replace("KERNEL", str(kernel.next)))


def dkms_lines(host: Host) -> list[str]:
    return [
        f"DKMS: {entry.module}/{entry.version} is {entry.state} for {entry.kernel or 'no kernel'}"
        for entry in host.facts.dkms
    ]


def check_headers(host: Host, driver: Object, sure: bool = True) -> Iterator[Finding]:
    """`driver` is the operator's driver settings. The host's apt lists stand in for the pod's, which we can't see."""
    kernel = host.facts.kernel
    own_source = dig(driver, "repoConfig.configMapName") or dig(driver, "repoConfig.name")
    if driver.get("usePrecompiled") or own_source or kernel.next_headers_available is not False:
        return
    evidence = [
        f"apt's lists on the host have no linux-headers-{kernel.next}",
        "The host has them installed, but the pod downloads its own" if kernel.next_headers_installed else "",
    ]
    # An image for another system is the user's own work, and may get its module in any way.
    own_image = host.facts.os.id not in tables.STOCK_IMAGES
    summary = f"No repository offers the headers of kernel {kernel.next}, which the driver pod needs after a boot."
    if host.has_host_driver:
        summary = f"The host's apt knows no headers for kernel {kernel.next}, and the driver pod may find none."
        evidence.append("A confirmed `migrate` has the driver image try its own sources before the node is cordoned")
    guess = own_image or host.has_host_driver or not sure
    yield NO_HEADERS(name_of(host), summary, evidence, severity=WARNING if guess else "")
