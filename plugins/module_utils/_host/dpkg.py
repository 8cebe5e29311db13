# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""dpkg's database and apt's marks, read from their files."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Callable, Iterator

from .system import MIB, System

STATUS = "/var/lib/dpkg/status"
AUTO_MARKS = "/var/lib/apt/extended_states"
DATABASE_LIMIT = 64 * MIB

_FIELD = re.compile(r"^([A-Za-z][\w-]*):[ \t]*(.*(?:\n[ \t].*)*)", re.M)
_SETTLED = ("installed", "config-files", "not-installed")
_SETTLED_ENDINGS = tuple(f" ok {state}\n" for state in _SETTLED)


@dataclass(frozen=True)
class Package:
    name: str
    arch: str
    version: str
    state: str = "installed"  # dpkg's word: installed, config-files, half-configured, unpacked, ...
    held: bool = False
    auto: bool = False
    depends: tuple[tuple[str, ...], ...] = ()  # Depends and Pre-Depends; each entry lists alternatives by name
    recommends: tuple[tuple[str, ...], ...] = ()
    provides: tuple[str, ...] = ()
    conffiles: tuple[str, ...] = ()
    source: str = ""
    installed_size: int = 0  # bytes
    needs_reinstall: bool = False

    @property
    def id(self) -> str:
        """The name that is unambiguous to apt and dpkg on a host with several architectures."""
        return self.name if self.arch in ("all", "") else f"{self.name}:{self.arch}"

    @property
    def installed(self) -> bool:
        """Whether its files are on disk, wholly or in part."""
        return self.state not in ("config-files", "not-installed")

    @property
    def broken(self) -> bool:
        return self.needs_reinstall or self.state not in _SETTLED


def fields(stanza: str) -> dict[str, str]:
    """The fields of one paragraph of a Debian control file."""
    return dict(_FIELD.findall(stanza))


def parse_status(status: str, auto_marks: str = "", wanted: Callable[[str], object] | None = None) -> list[Package]:
    """The packages that dpkg has anything of. `wanted` picks by name, to save time; broken ones always count."""
    automatic = _automatic(auto_marks, wanted)
    packages = []
    for name, stanza in _stanzas(status):
        if wanted is None or wanted(name) or not any(ending in stanza for ending in _SETTLED_ENDINGS):
            package = _package(fields(stanza), automatic)
            if package.state != "not-installed":
                packages.append(package)
    return sorted(packages, key=lambda package: (package.name, package.arch))


def read_packages(system: System, wanted: Callable[[str], object] | None = None) -> list[Package]:
    status = system.read_text(STATUS, DATABASE_LIMIT) or ""
    return parse_status(status, system.read_text(AUTO_MARKS, DATABASE_LIMIT) or "", wanted)


def read_installed_names(system: System) -> list[str]:
    """All installed packages, far quicker than `read_packages`."""
    absent = re.compile(r"^Status: \S+ \S+ (config-files|not-installed)$", re.M)
    return [
        name for name, stanza in _stanzas(system.read_text(STATUS, DATABASE_LIMIT) or "") if not absent.search(stanza)
    ]


def was_interrupted(system: System) -> bool:
    """Whether dpkg's journal holds changes that `dpkg --configure -a` has yet to merge."""
    return any(name.isdigit() for name in system.listdir("/var/lib/dpkg/updates"))


def read_file_list(system: System, package: Package) -> list[str]:
    """The paths that a package owns."""
    for name in (package.id, package.name):
        text = system.read_text(f"/var/lib/dpkg/info/{name}.list", DATABASE_LIMIT)
        if text is not None:
            return text.splitlines()
    return []


def _stanzas(text: str) -> Iterator[tuple[str, str]]:
    for stanza in text.split("\n\n"):
        if stanza.startswith("Package: "):
            yield stanza[9:].partition("\n")[0].strip(), stanza + "\n"
        elif "Package" in fields(stanza):
            yield fields(stanza)["Package"].strip(), stanza + "\n"


def _automatic(auto_marks: str, wanted: Callable[[str], object] | None) -> dict[str, set[str]]:
    marks: dict[str, set[str]] = {}
    for name, stanza in _stanzas(auto_marks):
        if "Auto-Installed: 1" in stanza and (wanted is None or wanted(name)):
            marks.setdefault(name, set()).add(fields(stanza).get("Architecture", ""))
    return marks


def _relations(text: str) -> tuple[tuple[str, ...], ...]:
    groups = (re.findall(r"(?:^|\|)\s*([a-z0-9][a-z0-9+.-]*)", group) for group in text.split(","))
    return tuple(tuple(group) for group in groups if group)


def _package(field: dict[str, str], automatic: dict[str, set[str]]) -> Package:
    name, arch = field.get("Package", "").strip(), field.get("Architecture", "").strip()
    status = field.get("Status", "").split()
    want, flag, state = status if len(status) == 3 else ("unknown", "ok", "not-installed")
    marked = automatic.get(name, set())
    size = field.get("Installed-Size", "").strip()
    return Package(
        name=name,
        arch=arch,
        version=field.get("Version", "").strip(),
        state=state,
        held=want == "hold",
        # apt files an architecture-independent package under the host's architecture.
        auto=bool(marked) if arch == "all" else bool(marked & {arch, ""}),
        depends=_relations(field.get("Pre-Depends", "") + "," + field.get("Depends", "")),
        recommends=_relations(field.get("Recommends", "")),
        provides=tuple(group[0] for group in _relations(field.get("Provides", ""))),
        conffiles=tuple(re.findall(r"^ (/.*?) (?:[0-9a-f]{32}|newconffile)\b", field.get("Conffiles", ""), re.M)),
        source=field.get("Source", name).partition(" ")[0],
        installed_size=int(size) * 1024 if size.isdecimal() else 0,
        needs_reinstall=flag == "reinstreq",
    )
