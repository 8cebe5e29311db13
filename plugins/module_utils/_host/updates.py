# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The newer versions that apt's lists offer, which of them are security fixes, and why a reboot is due."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Collection, Iterator, Mapping, Sequence

from . import blacklist
from .dpkg import read_installed_names
from .families import DRIVER, TOOLKIT, classify
from .system import System
from .unattended import matching
from .versions import branch_of, driver_version

_REBOOT_REQUIRED = "/run/reboot-required"
_USUAL_PRIORITY = 500
_OPTIONAL = (1, 100)  # the priorities of suites such as backports, which nobody has pinned
_POLICY = ("apt-cache", "-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=", "policy")


@dataclass(frozen=True)
class Update:
    version: str
    fix: bool = False
    pinned: bool = False  # the user's pins rule it out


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
    """From `apt-cache policy` without and with names."""
    found = {key: _updates(key, candidate, versions) for key, candidate, versions in _parse_tables(files, tables)}
    return {key: updates for key, updates in found.items() if updates}


def read_updates(system: System, keys: Collection[str]) -> dict[str, list[Update]]:
    return parse_policy(system.check(_POLICY, 120), system.check([*_POLICY, *keys], 120)) if keys else {}


def read_allowed(system: System, keys: Collection[str]) -> dict[str, list[str]]:
    """Each package's versions that the user's pins don't forbid, as apt prefers them."""
    tables = _parse_tables("", system.check([*_POLICY, *keys], 120) if keys else "")
    ranked = {key: sorted(versions, key=lambda version: -version.priority) for key, _candidate, versions in tables}
    return {key: [version.version for version in versions if version.priority > 0] for key, versions in ranked.items()}


def read_pending(system: System, count_fixes: bool) -> Pending:
    return Pending(tuple(_withheld_fixes(system)) if count_fixes else None, reboot_request(system))


def _withheld_fixes(system: System) -> list[str]:
    """The packages with a fix in apt's lists, as they are, that only our entries keep from unattended-upgrades."""
    names = read_installed_names(system)
    ours = set(matching(blacklist.own_entries(system), names)) - set(blacklist.withheld_by_user(system, names))
    fixes = {
        key: [u.version for u in found if u.fix and not u.pinned]
        for key, found in read_updates(system, sorted(ours)).items()
    }
    return [f"{key} {versions[0]}" for key, versions in fixes.items() if versions]


def reboot_request(system: System) -> str | None:
    """In words, if a package has asked for a reboot."""
    if not system.exists(_REBOOT_REQUIRED):
        return None
    names = sorted(set((system.read_value(f"{_REBOOT_REQUIRED}.pkgs") or "").split()))
    return f"{_REBOOT_REQUIRED} exists" + (f", for {', '.join(names)}" if names else "")


def has_security_suite(system: System) -> bool:
    return any(source.security for source in _parse_sources(system.check(_POLICY, 120)).values())


def _parse_tables(files: str, tables: str) -> Iterator[tuple[str, str, list[_Version]]]:
    """Each package with its candidate and its versions, newest first."""
    sources = _parse_sources(files)
    for key, candidate, table in re.findall(r"^(\S+):\n.*\n +Candidate: (\S+)\n((?: .*\n?)*)", tables, re.M):
        rows = re.findall(r"^ (?:(\*\*\*)|   ) (\S+) (-?\d+).*\n?((?: {6,}.*\n?)*)", table, re.M)
        versions = [
            _Version(version, bool(mark), int(priority), [sources.get(name, _Source()) for name in _names(lines)])
            for mark, version, priority, lines in rows
        ]
        yield key, candidate, versions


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
    if now == 0:
        return []
    least = max(min(_USUAL_PRIORITY, versions[best].priority), versions[now].priority)
    allowed = [version for version in versions[best:now] if version.priority >= least]
    newer = [version for version in versions[:now] if version in allowed or version.priority not in _OPTIONAL]
    fixes = [version for version in newer if any(source.security for source in version.sources)]
    # NVIDIA's repositories have no such suite.
    if classify(key) in (DRIVER, TOOLKIT) and not (_is_covered(versions[now]) or any(fix in allowed for fix in fixes)):
        fixes += [
            v
            for v in newer
            if not _is_covered(v) and (classify(key) == TOOLKIT or _branch(v) == _branch(versions[now]))
        ]
    return [Update(version.version, version in fixes, version not in allowed) for version in newer]


def _is_covered(version: _Version) -> bool:
    return any(source.covered for source in version.sources)


def _branch(version: _Version) -> str:
    return branch_of(driver_version(version.version) or "")
