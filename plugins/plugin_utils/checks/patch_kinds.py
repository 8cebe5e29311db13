# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The findings of the plan of `patch`."""

from __future__ import annotations

from ..model.finding import INFO
from .catalogue import declare

MOVING = declare("packages-move", "These packages are upgraded, added or removed.", "Nothing is needed.", INFO)
KEPT = declare(
    "packages-kept-back",
    "These packages stay although they have an update, as by your hold, pin or blacklist. The evidence says why.",
    "Lift what keeps it, name it in gpu_patch_packages, or give another branch in gpu_host_driver_version.",
    INFO,
)
KURED = declare(
    "kured-on-node",
    "kured runs on the node. It would reboot and uncordon it in our turn, and asks for no NVIDIA module first.",
    "Keep kured's DaemonSet off the GPU nodes, with a nodeSelector or an affinity.",
    waivable=True,
)
BOOT_CHOICE = declare(
    "boot-kernel-chosen",
    "The run tells the boot loader which kernel to start, or can't.",
    "Nothing is needed. A default that we have set stands in a file of its own under /etc/default/grub.d.",
    INFO,
)
