# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The driver's files that dpkg doesn't know: a runfile's, and built kernel modules."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Iterable

from ..dpkg import Package, read_file_list
from ..driver import OPERATOR_ROOT, library_version
from ..system import MIB, System
from ..versions import driver_version

UNINSTALLER = "/usr/bin/nvidia-uninstall"
INSTALLER_STATE = "/var/lib/nvidia"

_MODULE = re.compile(r"nvidia(-(current|tesla|legacy|open|srv|\d{3}\w*))*([-_](drm|modeset|uvm|peermem))?\.ko(\.\w+)?")
_MODULE_FOLDERS = ("updates/dkms", "updates", "extra", "kernel/nvidia*", "kernel/nvidia*/bits", "kernel/drivers/video")
# By these the operator, and programs on the host, would still find a host driver.
_TELLTALES = (
    *(f"{folder}/nvidia-smi" for folder in ("/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/bin")),
    *(
        f"{folder}/{library}"
        for folder in ("/usr/lib/*-linux-gnu", "/usr/lib/*-linux-gnu/nvidia/*", "/usr/lib64", "/usr/lib")
        for library in ("libnvidia-ml.so.[0-9]*", "libcuda.so.[0-9]*")
    ),
)


@dataclass(frozen=True)
class InstallerLog:
    version: str | None
    installed: list[str]
    displaced: list[str]  # what the installer moved aside, and its uninstaller puts back


@dataclass(frozen=True)
class Runfile:
    version: str
    paths: list[str]
    displaced: list[str]


def parse_installer_log(text: str) -> InstallerLog:
    """Entries are numbered: 0 and 1 for an installed link and file, any other for a backup."""
    entries = re.findall(r"^(\d+): (/.+)$", text, re.M)
    return InstallerLog(
        version=driver_version(text.partition("\n")[0].strip()),
        installed=[path for number, path in entries if number in ("0", "1")],
        displaced=[path for number, path in entries if number not in ("0", "1")],
    )


def read_runfile(system: System) -> Runfile | None:
    if not system.exists(UNINSTALLER):
        return None
    log = parse_installer_log(system.read_text(f"{INSTALLER_STATE}/log", 16 * MIB) or "")
    version = log.version or library_version(system) or "unknown"
    trees = (INSTALLER_STATE, f"/usr/src/nvidia-{version}", "/var/lib/dkms/nvidia", f"/lib/firmware/nvidia/{version}")
    paths = {UNINSTALLER, system.resolve(UNINSTALLER), *log.installed, *telltales(system)}
    paths.update(path for tree in trees for path in walk(system, tree))
    return Runfile(version, sorted(path for path in paths if lexists(system, path)), log.displaced)


def module_files(system: System) -> list[str]:
    found = (path for folder in _MODULE_FOLDERS for path in system.glob(f"/lib/modules/*/{folder}/nvidia*.ko*"))
    return sorted(path for path in found if _MODULE.fullmatch(os.path.basename(path)))


def kernels_of(paths: Iterable[str]) -> list[str]:
    return sorted({path.split("/")[3] for path in paths if path.startswith("/lib/modules/")})


def telltales(system: System) -> list[str]:
    found = (path for pattern in _TELLTALES for path in system.glob(pattern))
    return [path for path in found if system.exists(path) and not system.resolve(path).startswith("/run/nvidia/")]


def unowned(system: System, paths: Iterable[str], packages: Iterable[Package]) -> list[str]:
    """Those paths that lead to no file of these packages, whichever way /lib and alternatives are linked."""
    targets = {path: system.resolve(path) for path in paths}
    names = {os.path.basename(target) for target in targets.values()}
    listed = (path for package in packages for path in read_file_list(system, package)) if targets else ()
    owned = {system.resolve(path) for path in listed if os.path.basename(path) in names}
    return [path for path, target in targets.items() if target not in owned]


def operator_has_driver(system: System) -> bool:
    marks = (f"{OPERATOR_ROOT}/usr/bin/nvidia-smi", "/run/nvidia/nvidia-driver.pid")
    return any(map(system.exists, marks)) or library_version(system, OPERATOR_ROOT) is not None


def lexists(system: System, path: str) -> bool:
    return os.path.lexists(system.path(path, follow=False))


def walk(system: System, folder: str) -> list[str]:
    """The files and links below a folder."""
    found = []
    for name in system.listdir(folder):
        path = f"{folder}/{name}"
        found += walk(system, path) if system.is_dir(path) and system.readlink(path) is None else [path]
    return found
