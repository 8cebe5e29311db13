# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Gives the next kernel a module and an initramfs that match the installed library."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ..dpkg import read_packages
from ..families import is_candidate
from ..kernel import next_kernel, on_disk_version
from ..purge import boot, detached
from ..purge.journal import Journal
from ..purge.problems import Problem
from ..system import System


@dataclass(frozen=True)
class Build:
    module: str  # as DKMS names it: nvidia/570.172.08
    kernel: str


def plan_build(system: System, library: str | None) -> tuple[Build | None, list[Problem]]:
    kernel = next_kernel(system)
    if not (library and kernel):
        return None, [_unbuildable("the host has no driver library", "Install a driver.")]
    if on_disk_version(system, kernel, read_packages(system, is_candidate)) == library:
        return None, []
    sources = system.glob(f"/usr/src/nvidia*-{library}/dkms.conf")
    if not (sources and system.which("dkms")):
        fix = f"Install the precompiled module for {kernel}, or the driver's DKMS package."
        return None, [_unbuildable(f"DKMS has no source of {library}", fix)]
    if not system.is_dir(f"/lib/modules/{kernel}/build"):
        return None, [_unbuildable(f"{kernel} has no headers", f"Install linux-headers-{kernel}.")]
    name = os.path.basename(os.path.dirname(sources[0])).rpartition("-")[0]
    return Build(f"{name}/{library}", kernel), []


def apply_build(system: System, journal: Journal, build: Build | None) -> None:
    journal = journal.begin(system, "repair", driver=True, reboot=True)
    if build:
        detached.run(system, ["dkms", "install", build.module, "-k", build.kernel, "--force"])
    boot.rebuild_initramfs(system)
    journal.finish(system)


def _unbuildable(evidence: str, fix: str) -> Problem:
    return Problem("module-unbuildable", "No matching module can be built for the next kernel.", [evidence], fix)
