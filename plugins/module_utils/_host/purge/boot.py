# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the node loads and starts at boot."""

from __future__ import annotations

from typing import Collection, Iterable

from ..gpus import has_nvlink5
from ..system import System
from . import detached

BLOCK = "/etc/modprobe.d/gpuops-nvidia-block.conf"
NVLINK = "/etc/modules-load.d/gpuops-nvidia-nvlink.conf"
RIVALS = ("nouveau", "nova_core", "nova_drm", "nova")
OWN_FILES = {
    BLOCK: "# From gpuops.nvidia: keeps the GPUs free for the GPU Operator's driver. A rollback removes this file.\n"
    + "".join(f"blacklist {module}\n" for module in RIVALS)
    + "options nouveau modeset=0\n",
    NVLINK: "# From gpuops.nvidia: on NVLink 5 the driver container waits for these. A rollback removes this file.\n"
    "mlx5_core\nib_umad\n",
}
FABRIC_MANAGER = "nvidia-fabricmanager"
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
    return [path for path in (BLOCK, *([NVLINK] if nvlink5 else [])) if system.read_text(path) != OWN_FILES[path]]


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


def rebuild_initramfs(system: System) -> None:
    """For every kernel: an old module in any image would load ahead of the right one."""
    if system.which("update-initramfs"):
        detached.run(system, ["update-initramfs", "-u", "-k", "all"])
    elif system.which("dracut"):
        detached.run(system, ["dracut", "--force", "--regenerate-all"])
