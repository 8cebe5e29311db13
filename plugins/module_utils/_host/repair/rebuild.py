# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Gives the next kernel a module and an initramfs that match the installed library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from ..change import boot, detached, module_build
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
    problems = build_problems(system, library, kernel)
    return None if problems else Build(f"{names[0]}/{library}", kernel), problems


def build_problems(system: System, version: str, kernel: str, debs: Sequence[str] = ()) -> list[Problem]:
    """Compile this version, whose source is on the host or in `debs`, as a trial."""
    if not module_build.has_headers(system, kernel):
        return [_unbuildable([f"{kernel} has no headers"], f"Install linux-headers-{kernel}.")]
    return trial_problems(system, version, kernel, debs)


def trial_problems(system: System, version: str, kernel: str, debs: Sequence[str]) -> list[Problem]:
    errors = module_build.trial_errors(system, version, kernel, debs)
    fix = f"Make a kernel that {version} supports the boot loader's default, or choose another driver version."
    return [_unbuildable(errors, fix)] if errors else []


def apply_build(system: System, journal: Journal, build: Build | None) -> None:
    journal = journal.begin(system, "repair", driver=True, reboot=True)
    if build:
        detached.run(system, ["dkms", "install", build.module, "-k", build.kernel, "--force"])
    boot.rebuild_initramfs(system)
    journal.finish(system)


def _unbuildable(evidence: list[str], fix: str) -> Problem:
    return Problem("module-unbuildable", "No matching module can be built for the next kernel.", evidence, fix)
