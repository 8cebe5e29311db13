# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The findings that code on the node words itself, as `problems` in its result."""

from __future__ import annotations

from ...module_utils._cluster.api import Object
from .catalogue import CATALOGUE, Kind, declare
from .finding import DRIVER, ERROR, RUNTIME, Finding

DPKG_BROKEN = declare(
    "dpkg-broken",
    "dpkg was interrupted, or packages are half installed.",
    "Run dpkg --configure -a, then apt-get -f install.",
    layer=DRIVER,
)
declare(
    "packages-held",
    "Packages that must go are on hold.",
    "Set host_driver_purge_release_holds=true. A rollback puts the holds back.",
    layer=DRIVER,
)
declare(
    "collateral-removal",
    "apt would remove or install other packages along with the driver.",
    "Remove what depends on the driver yourself, or keep the driver with gpu_driver_owner=host.",
    layer=DRIVER,
)
declare("disk-space", "The node has too little room for the snapshot or the initramfs.", "Free some space.")
declare(
    "rollback-unavailable",
    "No way back can be secured: a package can be neither downloaded nor rebuilt, or the snapshot is unusable.",
    "Put the missing debs into apt's cache on the node, or reinstall them.",
)
declare(
    "rollback-no-module",
    "After a rollback, the kernel that boots next would get no NVIDIA module.",
    "Install that kernel's headers, or make one of the snapshot's kernels the default.",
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


def from_problem(node: str, problem: Object, severity: str = "") -> Finding:
    kind = CATALOGUE.get(problem["id"]) or Kind(problem["id"], "", "")
    evidence = problem.get("evidence") or ()
    lines = evidence.splitlines() if isinstance(evidence, str) else evidence
    return kind(node, problem.get("summary", ""), lines, fix=problem.get("fix", ""), severity=severity or ERROR)
