# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The running kernel, the one that boots next, and whether that one will have a driver."""

from __future__ import annotations

import mmap
import re
from dataclasses import dataclass
from typing import Sequence

from . import dkms, grub
from .dpkg import Package
from .module_files import find_module, module_version
from .system import System
from .versions import DRIVER_VERSION, driver_version, kernel_key

_NO_KERNEL = re.compile(r"\.(old|bak|sig|efi\.signed|dpkg-\w+)$")


@dataclass(frozen=True)
class Kernel:
    running: str | None = None
    next: str | None = None
    installed: tuple[str, ...] = ()
    next_has_module: bool | None = None
    next_module_version: str | None = None
    next_headers_installed: bool | None = None
    next_headers_available: bool | None = None


@dataclass(frozen=True)
class Initramfs:
    older_than_module: bool | None = None
    has_module: bool | None = None
    module_version: str | None = None


def running_kernel(system: System) -> str | None:
    return system.read_value("/proc/sys/kernel/osrelease")


def installed_kernels(system: System) -> tuple[str, ...]:
    """Oldest first."""
    releases = [path.split("-", 1)[1] for path in system.glob("/boot/vmlinu[xz]-*")]
    return tuple(sorted((name for name in releases if not _NO_KERNEL.search(name)), key=kernel_key))


def next_kernel(system: System, after_that: bool = False) -> str | None:
    """The kernel of the next boot, or of the one `after_that`, when a choice by `grub-reboot` is used up."""
    installed = installed_kernels(system)
    if not installed:
        return running_kernel(system)  # started from outside, as over the network
    config = system.read_text(grub.CONFIG) or ""
    chosen = grub.default_kernel(config, system.read_value(grub.ENVIRONMENT) or "", after_that)
    return chosen if chosen in installed else installed[-1]


def read_kernel(system: System, packages: Sequence[Package]) -> Kernel:
    running, upcoming = running_kernel(system), next_kernel(system)
    if upcoming is None:
        return Kernel()
    headers = f"linux-headers-{upcoming}"
    return Kernel(
        running=running,
        next=upcoming,
        installed=installed_kernels(system),
        next_has_module=find_module(system, upcoming) is not None,
        next_module_version=on_disk_version(system, upcoming, packages),
        next_headers_installed=system.is_dir(f"/lib/modules/{upcoming}/build")
        or any(package.name == headers and package.installed for package in packages),
        next_headers_available=_offered(system, headers),
    )


def on_disk_version(system: System, kernel: str, packages: Sequence[Package]) -> str | None:
    """The version of that kernel's module, from the file or else from what put it there."""
    path = find_module(system, kernel)
    if path is None:
        return None
    built = [entry.version for entry in dkms.read_tree(system) if (entry.kernel, entry.state) == (kernel, "installed")]
    return module_version(system, path) or next(iter(built), None) or _precompiled_version(kernel, packages)


def read_initramfs(system: System, kernel: str, look_inside: bool) -> Initramfs:
    """Listing the image takes seconds, so the caller says whether there is cause for it."""
    path, module = f"/boot/initrd.img-{kernel}", find_module(system, kernel)
    image, module_file = system.stat(path), system.stat(module) if module else None
    older = image.st_mtime < module_file.st_mtime if image and module_file else None
    if not (image and look_inside and system.live):
        return Initramfs(older)
    listing = system.run(["lsinitramfs" if system.which("lsinitramfs") else "lsinitrd", path], timeout=30)
    if not listing.ok:
        return Initramfs(older)
    has_module = re.search(r"/nvidia(-current)?(-open)?\.ko", listing.stdout) is not None
    # The module brings its firmware along, in a folder named after its version.
    firmware = re.search(rf"firmware/nvidia/({DRIVER_VERSION})/", listing.stdout)
    return Initramfs(older, has_module, firmware[1] if firmware and has_module else None)


def _precompiled_version(kernel: str, packages: Sequence[Package]) -> str | None:
    """A precompiled package has the kernel's version, but depends on the one driver version that it holds."""
    versions = {package.name: package.version for package in packages if package.installed}
    for package in packages:
        if package.installed and package.name.startswith("linux-modules-nvidia-") and package.name.endswith(kernel):
            for name, *_alternatives in package.depends:
                if name.startswith("nvidia-kernel-common") and name in versions:
                    return driver_version(versions[name])
    return None


def _offered(system: System, name: str) -> bool | None:
    """Whether apt's lists have a package. None without lists, or if only a compressed one could tell."""
    lists = system.glob("/var/lib/apt/lists/*_Packages*")
    plain = [path for path in lists if path.endswith("_Packages")]
    line = f"Package: {name}\n".encode()
    for path in sorted(plain, key=lambda path: "_main_" not in path):
        with system.open(path) as file:
            if file and file.read(1):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                    if text.find(line, 0) >= 0:
                        return True
    return False if plain and len(plain) == sum(not path.endswith("Index") for path in lists) else None
