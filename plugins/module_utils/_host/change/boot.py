# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the node loads and starts at boot."""

from __future__ import annotations

import os
from typing import Collection, Iterable

from ..gpus import has_nvlink5
from ..kernel import installed_kernels
from ..machine import parse_assignments
from ..system import System
from . import detached
from .problems import Problem

BLOCK = "/etc/modprobe.d/gpuops-nvidia-block.conf"
NVLINK = "/etc/modules-load.d/gpuops-nvidia-nvlink.conf"
DRACUT = "/etc/dracut.conf.d/gpuops-nvidia-block.conf"
RIVALS = ("nouveau", "nova_core", "nova_drm", "nova")
RIVALS_BLOCKED = "".join(f"blacklist {module}\n" for module in RIVALS) + "options nouveau modeset=0\n"
OWN_FILES = {
    BLOCK: "# From gpuops.nvidia: keeps the GPUs free for the GPU Operator's driver. A rollback removes this file.\n"
    + RIVALS_BLOCKED,
    NVLINK: "# From gpuops.nvidia: on NVLink 5 the driver container waits for these. A rollback removes this file.\n"
    "mlx5_core\nib_umad\n",
    DRACUT: "# From gpuops.nvidia: a generic image lacks /etc/modprobe.d. A rollback removes this file.\n"
    f'install_optional_items+=" {BLOCK} "\n',
}
FABRIC_MANAGER = "nvidia-fabricmanager"
_UPDATE_SETTINGS = "/etc/initramfs-tools/update-initramfs.conf"
_DAEMONS = (
    "nvidia-dcgm",
    "dcgm",
    "nvidia-imex",
    FABRIC_MANAGER,
    "nvidia-gridd",
    "nvidia-topologyd",
    "nvidia-powerd",
    "nvidia-persistenced",
)


def missing_files(system: System, packages: Collection[str]) -> list[str]:
    nvlink5 = any(name.startswith(("nvlink5", "nvlsm", "libnvsdm")) for name in packages) or has_nvlink5(system)
    wanted = {BLOCK: True, NVLINK: nvlink5, DRACUT: system.which("dracut")}
    return [path for path, text in OWN_FILES.items() if wanted[path] and system.read_text(path) != text]


def active_daemons(system: System) -> list[str]:
    if not system.is_dir("/run/systemd/system"):
        return []
    states = system.run(["systemctl", "is-active", *_DAEMONS]).stdout.split()
    return [name for name, state in zip(_DAEMONS, states) if state == "active"]


def stop_daemons(system: System) -> None:
    running = active_daemons(system)
    if running:
        system.check(["systemctl", "stop", *running], 300)


def index_modules(system: System, kernels: Iterable[str]) -> None:
    if system.which("depmod"):
        for kernel in kernels:
            if system.exists(f"/lib/modules/{kernel}/modules.dep"):
                detached.run(system, ["depmod", "-a", kernel])


def rebuild_initramfs(system: System, only: str | None = None) -> None:
    """For every kernel, or `only` one: an old module in an image would load ahead of the right one."""
    if system.which("update-initramfs"):
        detached.run(system, ["update-initramfs", "-u", "-k", only or "all"])
    elif system.which("dracut"):
        # Left to choose, dracut may write under a name that the boot loader doesn't read.
        images = [[f"/boot/initrd.img-{kernel}", kernel] for kernel in ([only] if only else installed_kernels(system))]
        for target in [image for image in images if system.exists(image[0])] or [["--regenerate-all"]]:
            detached.run(system, ["dracut", "--force", *target])


def initramfs_problems(system: System) -> list[Problem]:
    """Why the images would stay as they are. update-initramfs reports success in both cases."""
    if not system.glob("/boot/initrd.img-*"):
        return []
    causes = {}
    if os.statvfs(system.path("/boot")).f_flag & os.ST_RDONLY:
        causes["/boot is mounted read-only"] = "Run `mount -o remount,rw /boot`."
    settings = parse_assignments(system.read_text(_UPDATE_SETTINGS) or "") if system.which("update-initramfs") else {}
    if settings.get("update_initramfs") == "no":
        causes[f"{_UPDATE_SETTINGS} has update_initramfs=no"] = "Set update_initramfs=yes."
    summary = "The initramfs can't be rebuilt, so the node would boot with its old modules and settings."
    return [Problem("initramfs-read-only", summary, list(causes), " ".join(causes.values()))] if causes else []
