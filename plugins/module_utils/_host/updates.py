# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The newer versions that apt's lists offer, which of them are security fixes, and why a reboot is due."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Collection, Mapping, Sequence

from . import blacklist
from .dpkg import read_installed_names
from .families import DRIVER, TOOLKIT, classify
from .system import System
from .unattended import matching
from .versions import branch_of, driver_version

_REBOOT_REQUIRED = "/run/reboot-required"
_USUAL_PRIORITY = 500


@dataclass(frozen=True)
class Update:
    version: str
    fix: bool = False


@dataclass(frozen=True)
class Pending:
    """What waits for `patch`."""

    withheld_fixes: tuple[str, ...] | None = None  # None: not looked for
    reboot_request: str | None = None


@dataclass(frozen=True)
class _Source:
    security: bool = False
    covered: bool = False  # its origin has a security suite


@dataclass(frozen=True)
class _Version:
    version: str
    installed: bool
    priority: int
    sources: list[_Source]


Updates = Mapping[str, Sequence[Update]]  # for each package, newest first


def parse_policy(files: str, tables: str) -> dict[str, list[Update]]:
    """From `apt-cache policy` without and with names. A version that the user's pins rule out is no update."""
    sources, updates = _parse_sources(files), {}
    for key, candidate, table in re.findall(r"^(\S+):\n.*\n +Candidate: (\S+)\n((?: .*\n?)*)", tables, re.M):
        versions = [
            _Version(version, bool(mark), int(priority), [sources.get(name, _Source()) for name in _names(lines)])
            for mark, version, priority, lines in re.findall(
                r"^ (?:(\*\*\*)|   ) (\S+) (-?\d+).*\n?((?: {6,}.*\n?)*)", table, re.M
            )
        ]
        if found := _updates(key, candidate, versions):
            updates[key] = found
    return updates


def read_updates(system: System, keys: Collection[str]) -> dict[str, list[Update]]:
    if not keys:
        return {}
    policy = ["apt-cache", "-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=", "policy"]
    return parse_policy(system.check(policy, 120), system.check([*policy, *keys], 120))


def read_pending(system: System, count_fixes: bool) -> Pending:
    return Pending(tuple(_withheld_fixes(system)) if count_fixes else None, reboot_request(system))


def _withheld_fixes(system: System) -> list[str]:
    """The packages with a fix in apt's lists, as they are, that only our entries keep from unattended-upgrades."""
    names = read_installed_names(system)
    ours = set(matching(blacklist.own_entries(system), names)) - set(blacklist.withheld_by_user(system, names))
    fixes = {key: [u.version for u in found if u.fix] for key, found in read_updates(system, sorted(ours)).items()}
    return [f"{key} {versions[0]}" for key, versions in fixes.items() if versions]


def reboot_request(system: System) -> str | None:
    """In words, if a package has asked for a reboot."""
    if not system.exists(_REBOOT_REQUIRED):
        return None
    names = sorted(set((system.read_value(f"{_REBOOT_REQUIRED}.pkgs") or "").split()))
    return f"{_REBOOT_REQUIRED} exists" + (f", for {', '.join(names)}" if names else "")


def _names(lines: str) -> list[str]:
    return re.findall(r"^ *-?\d+ (.+)$", lines, re.M)


def _parse_sources(files: str) -> dict[str, _Source]:
    releases = {
        name: dict(re.findall(r"(\w+)=([^,]*)", fields))
        for name, fields in re.findall(r"^ *-?\d+ (.+)\n +release (.*)$", files, re.M)
    }
    secure = {name for name, release in releases.items() if any(_is_security(release.get(k, "")) for k in "anl")}
    origins = {releases[name].get("o") for name in secure}
    return {name: _Source(name in secure, release.get("o") in origins) for name, release in releases.items()}


def _is_security(suite: str) -> bool:
    return suite.lower().endswith("-security")


def _updates(key: str, candidate: str, versions: Sequence[_Version]) -> list[Update]:
    """apt lists the versions newest first, so none has to be compared."""
    now = next((index for index, version in enumerate(versions) if version.installed), 0)
    best = next((index for index, version in enumerate(versions) if version.version == candidate), now)
    if best >= now:
        return []
    least = min(_USUAL_PRIORITY, versions[best].priority)
    allowed = [version for version in versions[best:now] if version.priority >= max(least, versions[now].priority)]
    fixes = [version for version in allowed if any(source.security for source in version.sources)]
    if not (fixes or _is_covered(versions[now])) and classify(key) in (DRIVER, TOOLKIT):
        fixes = [version for version in allowed if not _is_covered(version)]  # NVIDIA's repositories have no such suite
    if classify(key) == DRIVER:
        fixes = [version for version in fixes if _branch(version) == _branch(versions[now])]
    return [Update(version.version, version in fixes) for version in allowed]


def _is_covered(version: _Version) -> bool:
    return any(source.covered for source in version.sources)


def _branch(version: _Version) -> str:
    return branch_of(driver_version(version.version) or "")
