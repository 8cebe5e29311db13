# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""apt transactions on exact names, cut off from every repository unless they say otherwise."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import struct
import tempfile
import time
from dataclasses import dataclass, field
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from ..dpkg import Package, read_packages, was_interrupted
from ..system import HostError, Result, System
from . import detached, module_build
from .journal import read_journal

CACHE = "/var/cache/apt/archives"
LISTS = "/var/lib/apt/lists"
CONFIGURE = ("dpkg", "--force-confold", "--configure", "--pending")
_LOCKS = ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", f"{CACHE}/lock", f"{LISTS}/lock")
_DOWNLOAD = ("apt-get", "-o", "APT::Sandbox::User=root", "-o", "Acquire::Retries=1", "-o", "Acquire::http::Timeout=15")
_FLOCK = "hhqqi4x"  # struct flock
_ALWAYS = (
    "Dir::Cache::pkgcache=",
    "Dir::Cache::srcpkgcache=",
    "Dir::Log::Planner=",
    "APT::Get::AutomaticRemove=false",
    "APT::Solver::RemoveManual=true",  # so that the simulation names what would go, where it would only fail
    "Dpkg::Use-Pty=false",
    "Dpkg::Options::=--force-confold",
)
# Without sources apt can neither use the network nor install a replacement, and has no lists to parse.
_NO_SOURCES = (
    "Dir::Etc::SourceList=/dev/null",
    "Dir::Etc::SourceParts=/dev/null",
    "Dir::Etc::Preferences=/dev/null",
    "Dir::Etc::PreferencesParts=/dev/null",
    "APT::Default-Release=",
    "APT::Ignore-Hold=true",  # so that a held dependant is named too; the plan refuses it
    "APT::Sandbox::User=root",  # the snapshot is root's alone
)


class DownloadFailed(HostError):
    pass


@dataclass(frozen=True)
class Simulation:
    removed: frozenset[str] = frozenset()
    installed: frozenset[str] = frozenset()
    error: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict, compare=False)  # of those that are installed


def by_key(packages: Sequence[Package]) -> dict[str, Package]:
    """Packages under the names that apt prints: only a foreign architecture is spelled out."""
    native = next((package.arch for package in packages if package.name == "dpkg"), None)
    return {p.name if native is None or p.arch in (native, "all") else p.id: p for p in packages}


def read_database(system: System) -> dict[str, Package]:
    if not system.which("apt-get"):
        raise HostError("This host has no apt-get. Only Debian, Ubuntu and their relatives are supported.")
    return by_key(read_packages(system))


def name_of(key: str) -> str:
    return key.partition(":")[0]


def parse_simulation(output: str) -> Simulation:
    steps = re.findall(r"^(Purg|Remv|Inst) (\S+)", output, re.M)
    installed = frozenset(key for step, key in steps if step == "Inst")
    # To get out of a conflict, apt may remove a package and install it again.
    removed = frozenset(key for step, key in steps if step != "Inst") - installed
    return Simulation(removed, installed, versions=dict(re.findall(r"^Inst (\S+) (?:\[\S+\] )?\((\S+)", output, re.M)))


def read_names(system: System) -> list[str]:
    """Of every package in apt's lists."""
    return system.run(["apt-cache", "pkgnames"], 120).stdout.split()


def refresh_lists(system: System, options: Sequence[str] = ()) -> Result:
    """One dead repository fails it, so what counts is what is on offer afterwards."""
    return system.run(["apt-get", "--quiet", *options, "update"], 600)


def read_offers(system: System, keys: Collection[str]) -> dict[str, list[str]]:
    """The versions of these packages that apt's lists have, newest first."""
    offers: dict[str, list[str]] = {}
    if keys:
        listing = system.run(["apt-cache", "-o", "APT::Cmd::Pattern-Only=true", "madison", *keys], 120).stdout
        for key, version in re.findall(r"^ *(\S+) \| +(\S+) \| .* Packages$", listing, re.M):
            offers.setdefault(key, []).append(version)
    return offers


def arguments(install: Mapping[str, str], remove: Iterable[str] = (), command: str = "install") -> list[str]:
    """For these exact versions, and nothing that they only recommend."""
    words = [*(f"{key}={version}" for key, version in install.items()), *(f"{key}-" for key in remove)]
    return ["--allow-downgrades", "--no-install-recommends", command, *words]


def simulate(system: System, arguments: Sequence[str], online: bool = False) -> Simulation:
    result = system.run([*_apt_get(online), "--simulate", *arguments], 300)
    return parse_simulation(result.stdout) if result.ok else Simulation(error=result.output[-2000:])


def run(
    system: System,
    arguments: Sequence[str],
    lock_timeout: int,
    online: bool = False,
    env: Mapping[str, str] | None = None,
) -> None:
    detached.run(system, [*_apt_get(online), "-o", f"DPkg::Lock::Timeout={lock_timeout}", *arguments], env)


def download(system: System, versions: Mapping[str, str], folder: str) -> Result:
    """Fetch the debs of these packages into a folder."""
    wanted = [f"{key}={version}" for key, version in versions.items()]
    return system.run(["env", f"--chdir={folder}", *_DOWNLOAD, "download", *wanted], 1800)


def cached(system: System, key: str, version: str, folder: str = CACHE) -> list[str]:
    name, _colon, arch = key.partition(":")
    return system.glob(f"{folder}/{name}_{version.replace(':', '%3a')}_{arch or '*'}.deb")


@contextlib.contextmanager
def archives(system: System, versions: Mapping[str, str]) -> Iterator[list[str]]:
    """The debs of these packages, for a while. Those in apt's cache need no mirror."""
    found = {key: cached(system, key, version) for key, version in versions.items()}
    missing = {key: version for key, version in versions.items() if not found[key]}
    with tempfile.TemporaryDirectory(prefix="gpuops-debs-") as folder:
        if missing and not (fetched := download(system, missing, folder)).ok:
            raise DownloadFailed(fetched.output[-2000:])
        yield sorted([*(paths[0] for paths in found.values() if paths), *system.glob(f"{folder}/*.deb")])


@contextlib.contextmanager
def pinned(system: System, driver: str | None, versions: Mapping[str, str] | None = None) -> Iterator[list[str]]:
    """Options by which apt takes these versions, and the driver's new parts at its own and not at the newest."""
    pins = [(key, version, 1002) for key, version in (versions or {}).items()]
    if driver:
        pins.append(("/nvidia|cuda|^libnv|^nvlink/", f"/^([0-9]+:)?{re.escape(driver)}([-+~]|$)/", 1001))
    with tempfile.NamedTemporaryFile("w", prefix="gpuops-pin-") as file:
        file.writelines("Package: {}\nPin: version {}\nPin-Priority: {}\n\n".format(*pin) for pin in pins)
        file.write(system.read_text("/etc/apt/preferences") or "")
        file.flush()
        yield ["-o", f"Dir::Etc::Preferences={file.name}"]


def sizes(system: System, arguments: Sequence[str]) -> tuple[int, int]:
    """The bytes that a transaction has yet to download, and those that it adds to the disk."""
    output = system.run([*_apt_get(True), "-o", "Debug::NoLocking=1", "--print-uris", *arguments], 300).stdout
    added = re.search(r"([\d,.]+) ([kMG]?)B of additional disk space", output)
    grows = float(added[1].replace(",", "")) * 1000 ** " kMG".index(added[2] or " ") if added else 0
    return sum(map(int, re.findall(r"^'\S+' \S+ (\d+)", output, re.M))), int(grows)


def mark(system: System, word: str, keys: Iterable[str]) -> None:
    names = sorted(keys)
    if names:
        system.check(["apt-mark", *_options(online=False), word, *names], 300)


def select(system: System, wants: Mapping[str, str]) -> None:
    """Set what dpkg wants for each package. A purge that failed leaves `purge` there."""
    if wants:
        result = system.run(["dpkg", "--set-selections"], data="".join(f"{k} {v}\n" for k, v in wants.items()))
        if not result.ok:
            raise HostError(f"dpkg --set-selections failed: {result.output}")


def take_turn(system: System, lock_timeout: int) -> None:
    """Wait for other users of apt, and clear up after an earlier run of ours."""
    wait_for_lock(system, lock_timeout)
    unfinished = read_journal(system).dpkg_packages
    if unfinished:
        _settle(system, unfinished)


def _settle(system: System, ours: Sequence[str]) -> None:
    """Get dpkg from the middle of a transaction of ours to where apt accepts it.

    Failures don't count here: the transaction that follows may cure them, and reports them if it doesn't.
    """
    if was_interrupted(system):
        detached.attempt(system, CONFIGURE, module_build.dpkg_environment(ours))
    torn = [
        package.id
        for key, package in read_database(system).items()
        if key in ours and (package.needs_reinstall or package.state == "half-installed")
    ]
    if torn:
        detached.attempt(system, ["dpkg", "--remove", "--force-remove-reinstreq,depends,hold", *torn])


def lock_holder(system: System) -> str | None:
    """Who holds one of apt's locks. Asking doesn't take it."""
    for path in _LOCKS:
        try:
            with open(system.path(path), "rb") as file:
                answer = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        except OSError:
            continue
        kind, _whence, _start, _length, pid = struct.unpack(_FLOCK, answer)
        if kind != fcntl.F_UNLCK:
            return f"{system.read_value(f'/proc/{pid}/comm') or 'a process'} (PID {pid}) holds {path}"
    return None


def wait_for_lock(system: System, timeout: int) -> None:
    """Wait before planning, since the holder may change what there is to do."""
    deadline = time.monotonic() + timeout
    while holder := lock_holder(system):
        if time.monotonic() >= deadline:
            raise HostError(f"apt is still locked after {timeout} seconds: {holder}. Let it finish, then run again.")
        time.sleep(0.25)


def _options(online: bool) -> list[str]:
    return [word for option in (*_ALWAYS, *(() if online else _NO_SOURCES)) for word in ("-o", option)]


def _apt_get(online: bool) -> list[str]:
    return ["apt-get", "--yes", "--quiet", "--allow-change-held-packages", *_options(online)]
