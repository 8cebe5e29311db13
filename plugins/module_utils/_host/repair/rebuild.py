# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Gives the next kernel a module and an initramfs that match the installed library."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping, Sequence

from ..change import apt, boot, detached, headers, module_build
from ..change.journal import Journal
from ..change.problems import Problem
from ..dpkg import read_packages
from ..families import is_candidate
from ..kernel import next_kernel, on_disk_version
from ..system import System


@dataclass(frozen=True)
class Build:
    module: str  # as DKMS names it: nvidia/570.172.08
    kernel: str
    headers: dict[str, str] = field(default_factory=dict)  # to install first


def plan_build(system: System, library: str | None) -> tuple[Build | None, list[Problem]]:
    kernel = next_kernel(system)
    if not (library and kernel):
        return None, [_unbuildable(["the host has no driver library"], "Install a driver.")]
    if on_disk_version(system, kernel, read_packages(system, is_candidate)) == library:
        return None, []
    names = module_build.sources(system, library)
    if not (names and system.which("dkms")):
        fix = f"Install the precompiled module for {kernel}, or the driver's DKMS package."
        return None, [_unbuildable([f"DKMS has no source of {library}"], fix)]
    needed, problems = try_build(system, library, kernel, {})
    return None if problems else Build(f"{names[0]}/{library}", kernel, needed), problems


def try_build(
    system: System, version: str, kernel: str, sources: Mapping[str, str]
) -> tuple[dict[str, str], list[Problem]]:
    """Compiles this version as a trial, from the host's source or these packages'. Also names the missing headers."""
    needed: dict[str, str] | None = {}
    if not module_build.has_headers(system, kernel):
        needed = headers.missing(system, headers.installed_versions(apt.read_database(system)), kernel)
    if needed is None:
        return {}, [headers.unavailable(kernel)]
    coming = apt.simulate(system, apt.arguments(needed), online=True) if needed else apt.Simulation()
    if coming.error or coming.removed or any(key.startswith("linux-image") for key in coming.installed):
        evidence = [f"{kernel} has no headers", coming.error or "they would bring another kernel, or remove packages"]
        return {}, [_unbuildable(evidence, f"Install linux-headers-{kernel}.")]
    try:
        with apt.archives(system, {**coming.versions, **sources}) as debs:
            return needed, trial_problems(system, version, kernel, debs)
    except apt.DownloadFailed as error:
        summary, fix = (
            f"apt cannot download what {version} is built from.",
            "Run `apt-get update`, and see to the mirror.",
        )
        return {}, [Problem("driver-version-unavailable", summary, [str(error)], fix)]


def install_headers(system: System, needed: Mapping[str, str], lock_timeout: int, download_only: bool = False) -> None:
    if needed:
        apt.run(system, [*["--download-only"] * download_only, *apt.arguments(needed)], lock_timeout, online=True)


def trial_problems(system: System, version: str, kernel: str, debs: Sequence[str]) -> list[Problem]:
    errors = module_build.trial_errors(system, version, kernel, debs)
    fix = f"Make a kernel that {version} supports the boot loader's default, or choose another driver version."
    return [_unbuildable(errors, fix)] if errors else []


def apply_build(system: System, journal: Journal, build: Build | None, lock_timeout: int) -> None:
    journal = journal.begin(system, "repair", driver=True, reboot=True)
    if build:
        install_headers(system, build.headers, lock_timeout)
        detached.run(system, ["dkms", "install", build.module, "-k", build.kernel, "--force"])
    boot.rebuild_initramfs(system)
    journal.finish(system)


def _unbuildable(evidence: list[str], fix: str) -> Problem:
    return Problem("module-unbuildable", "No matching module can be built for the next kernel.", evidence, fix)
