# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What DKMS has of NVIDIA's modules."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .system import System

_TREE = "/var/lib/dkms"
_STATUS_LINE = re.compile(
    r"^(nvidia[\w-]*)(?:/|, )([^,:\s]+)(?:, ([^,\s]+), [^,:\s]+)?: (added|built|installed(?:-weak)?|broken)(.*)", re.M
)


@dataclass(frozen=True)
class DkmsEntry:
    module: str
    version: str
    kernel: str | None
    state: str
    differs: bool | None = None  # the installed file isn't the one that was built; only `dkms status` knows


def parse_status(output: str) -> list[DkmsEntry]:
    return [
        DkmsEntry(module, version, kernel or None, state, differs="Diff" in remarks)
        for module, version, kernel, state, remarks in _STATUS_LINE.findall(output)
        if _is_driver(module)
    ]


def read_tree(system: System) -> list[DkmsEntry]:
    """The state according to DKMS's files, which is far quicker than asking it."""
    entries = []
    for module in filter(_is_driver, system.listdir(_TREE)):
        for version in system.listdir(f"{_TREE}/{module}"):
            if version[0].isdigit():
                entries += _entries_of(system, module, version)
    return entries


def read_dkms(system: System, compare_files: bool) -> list[DkmsEntry]:
    entries = read_tree(system)
    if compare_files and system.live and any(entry.kernel for entry in entries):
        return parse_status(system.run(["dkms", "status"], timeout=20).stdout) or entries
    return entries


def _is_driver(module: str) -> bool:
    return module.startswith("nvidia") and not module.startswith("nvidia-fs")


def _entries_of(system: System, module: str, version: str) -> list[DkmsEntry]:
    folder = f"{_TREE}/{module}/{version}"
    if not system.is_dir(f"{folder}/source"):
        return [DkmsEntry(module, version, None, "broken")]
    entries = []
    for path in system.glob(f"{folder}/[0-9]*/*/module"):
        kernel, arch = path.split("/")[-3:-1]
        active = system.readlink(f"{_TREE}/{module}/kernel-{kernel}-{arch}") or ""
        installed = active.rstrip("/").split("/")[-3:] == [version, kernel, arch]
        entries.append(DkmsEntry(module, version, kernel, "installed" if installed else "built"))
    return entries or [DkmsEntry(module, version, None, "added")]
