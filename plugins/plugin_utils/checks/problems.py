# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The findings that code on the node words itself, as `problems` in its result."""

from __future__ import annotations

from ...module_utils._host.runtime.model import Problem
from ..model.finding import DRIVER, ERROR, RUNTIME, Finding
from .catalogue import CATALOGUE, Kind, declare

DPKG_BROKEN = declare(
    "dpkg-broken",
    "dpkg was interrupted, or packages are half installed.",
    "Run dpkg --configure -a, then apt-get -f install.",
    layer=DRIVER,
    harmless="It is our own purge that was cut off, and going on finishes it.",
)
declare(
    "packages-held",
    "Packages that must go are on hold.",
    "Set host_driver_purge_release_holds=true. A rollback puts the holds back.",
    layer=DRIVER,
)
declare(
    "collateral-removal",
    "apt would remove or install other packages along with the driver. CUDA's metapackages don't count.",
    "Name them in host_driver_purge_allow_removal (never a kernel), or keep the driver with gpu_driver_owner=host.",
    layer=DRIVER,
)
declare(
    "disk-space", "The node has too little room for the snapshot, the updates or the initramfs.", "Free some space."
)
declare(
    "rollback-unavailable",
    "No way back can be secured: a package can be neither downloaded nor rebuilt, or the snapshot is unusable.",
    "Put the missing debs into apt's cache on the node, or reinstall them.",
)
declare(
    "rollback-no-module",
    "After a rollback, the kernel that boots next would get no NVIDIA module: none is saved, and none can be compiled.",
    "Install that kernel's headers if they are missing, or make a kernel that has a module the boot loader's default.",
    layer=DRIVER,
)
declare(
    "initramfs-read-only",
    "The initramfs must be rebuilt, but /boot is read-only or update-initramfs is switched off.",
    "Remount /boot, or set update_initramfs=yes in /etc/initramfs-tools/update-initramfs.conf.",
    layer=DRIVER,
)
declare("snapshot-damaged", "The snapshot fails its checksums.", "Bring it back from a backup.")
declare("snapshot-format-newer", "A newer release wrote the snapshot.", "Use that release of gpuops.nvidia.")
declare(
    "runtime-config-unreadable",
    "A file with the container runtime's settings can't be read or parsed.",
    "Correct the file.",
    layer=RUNTIME,
)
declare(
    "runtime-unsupported",
    "The kubelet's container runtime, or the layout of its settings, is one that we can't change safely.",
    "Correct what the evidence names, or leave the node out.",
    layer=RUNTIME,
)
declare(
    "driver-leftovers",
    "An nvidia-smi or a driver library belongs to no known package and no runfile, and would stay.",
    "Remove it the way it was installed.",
    layer=DRIVER,
)
declare(
    "gpu-in-use",
    "A process other than NVIDIA's daemons holds a GPU open.",
    "Drain the node. Stop those outside Kubernetes, or set gpu_allow_host_processes=true.",
    layer=DRIVER,
)
declare(
    "boot-id-mismatch",
    "The host isn't the one that was drained.",
    "Correct the inventory's address. If the host has just rebooted, run again.",
)
declare(
    "driver-version-unavailable",
    "apt's lists lack the target version of the driver or of Fabric Manager.",
    "Run apt-get update, add a repository that has it, or choose another version.",
    layer=DRIVER,
)
declare(
    "driver-not-packaged",
    "A change of version was asked of a host without a driver from apt.",
    "Change it the way it was installed, or migrate the node.",
    layer=DRIVER,
)
declare(
    "module-unbuildable",
    "The next kernel needs a module, but the source or the headers are missing, or the driver doesn't compile for it.",
    "Install what the evidence names, or choose another kernel or driver version.",
    layer=DRIVER,
)
STALE_LISTS = declare(
    "package-lists-stale",
    "A source of apt gives no answer, or none is a security suite. So the host may lack fixes that we don't see.",
    "Mend or remove that source. Without a security suite, use gpu_patch_scope=all.",
    waivable=True,
)
declare(
    "updates-unresolvable",
    "apt can't install the updates unless a package moves that must stay, or gpu_patch_packages has an unknown name.",
    "Mend what the evidence names, or put the package whose update causes it on hold.",
)
declare(
    "work-unfinished",
    "A repair or a patch was asked in the middle of a purge, a restore or a move to another version.",
    "Finish that first, or roll it back.",
    layer=DRIVER,
)
declare(
    "runtime-default-nvidia",
    "The default runtime is a program that the purge would remove.",
    "Reset it first, as the role host_driver_purge does.",
    layer=RUNTIME,
)
declare(
    "runtime-config-unsafe",
    "The edit would change more than NVIDIA's entries.",
    "Write the setting plainly, or edit the file by hand.",
    layer=RUNTIME,
)
declare(
    "runtime-template-unsafe",
    "A k3s or RKE2 template mixes NVIDIA's entries with template actions.",
    "Take them out, and use default-runtime.",
    layer=RUNTIME,
)
declare(
    "runtime-cgroup-mismatch",
    "The new default handler has another SystemdCgroup than the present one.",
    "Give it the same.",
    layer=RUNTIME,
)
declare(
    "runtime-default-unusable",
    "The new default handler isn't defined, or its program is missing.",
    "Install it, or set host_driver_purge_default_handler.",
    layer=RUNTIME,
)
declare("runtime-config-rejected", "The runtime doesn't accept the new file.", "Correct what it names.", layer=RUNTIME)
declare("runtime-config-changed", "Another tool wrote a config file during the task.", "Run again.", layer=RUNTIME)
declare("runtime-change-failed", "The runtime didn't come back as expected.", "Read its journal.", layer=RUNTIME)
declare(
    "runtime-restore-conflict",
    "The command line or the template lines that held NVIDIA's entries were edited since the snapshot.",
    "Copy them back by hand.",
    layer=RUNTIME,
)
declare(
    "runtime-toolkit-missing",
    "NVIDIA's runtime can't become the default without the toolkit.",
    "Install nvidia-container-toolkit.",
    layer=RUNTIME,
)
declare(
    "runtime-operator-owned",
    "The host's runtime can't become the default where the operator's toolkit has handlers.",
    "Use the operator's plugin.",
    layer=RUNTIME,
)


def from_problem(node: str, problem: Problem, severity: str = "") -> Finding:
    kind = CATALOGUE.get(problem.id) or Kind(problem.id, "", "")
    return kind(node, problem.summary, problem.evidence, fix=problem.fix, severity=severity or ERROR)
