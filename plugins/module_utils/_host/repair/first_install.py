# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Plans the driver of a host that has none, from the host's own apt sources."""

from __future__ import annotations

from dataclasses import replace

from ..change import apt, boot, headers
from ..change.problems import Problem
from ..change.removal import Database
from ..families import DRIVER, classify, uses_dkms
from ..gpus import has_nvlink5, read_bus
from ..kernel import next_kernel
from ..machine import secure_boot
from ..system import System
from .counterparts import Move, Offers
from .package_sets import Needs, choose_packages, versions_on_offer

_NOUVEAU = "/etc/modprobe.d/gpuops-nvidia-nouveau.conf"
_DKMS_KEYS = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub")  # Ubuntu's, and DKMS's own
_SOURCES = "Run `apt-get update`, add a repository that has it, or choose a version that is on offer."


def plan_install(system: System, database: Database, target: str, module_type: str) -> tuple[Move, list[Problem]]:
    kernel = next_kernel(system) or ""
    signed = secure_boot(system) and not _dkms_key_is_enrolled(system)
    needs = Needs(module_type, kernel if signed else "", bool(read_bus(system)[1]), has_nvlink5(system))
    offers = apt.read_offers(system, [name for name in apt.read_names(system) if classify(name) == DRIVER])
    packages = choose_packages(target, needs, offers)
    if not packages:
        return Move(), [_unavailable(target, needs, offers)]
    needed = headers.missing(system, headers.installed_versions(database), kernel) if uses_dkms(packages) else {}
    if needed is None:
        return Move(), [headers.unavailable(kernel)]
    return Move(install={**needed, **packages}, first=True), []


def boot_files(system: System) -> dict[str, str]:
    """Not every driver package blocks nouveau, and none of them blocks nova."""
    files = {_NOUVEAU: f"# From gpuops.nvidia: keeps the GPUs free for NVIDIA's driver.\n{boot.RIVALS_BLOCKED}"}
    if system.which("dracut"):  # a generic image lacks /etc/modprobe.d
        files["/etc/dracut.conf.d/gpuops-nvidia-nouveau.conf"] = f'install_optional_items+=" {_NOUVEAU} "\n'
    if has_nvlink5(system):
        files["/etc/modules-load.d/gpuops-nvidia-fabric.conf"] = "# Fabric Manager needs it on NVLink 5.\nib_umad\n"
    return files


def _dkms_key_is_enrolled(system: System) -> bool:
    keys = filter(system.exists, _DKMS_KEYS if system.which("mokutil") else ())
    return any("is already enrolled" in system.run(["mokutil", "--test-key", key]).output for key in keys)


def _unavailable(target: str, needs: Needs, offers: Offers) -> Problem:
    evidence = [f"on offer for this host: {', '.join(versions_on_offer(needs, offers)) or 'none'}"]
    if needs.signed_for and choose_packages(target, replace(needs, signed_for=""), offers):
        summary = f"Secure Boot is on, and apt has no signed module of {target} for {needs.signed_for}."
        fix = "Choose a version that is on offer, enrol DKMS's key with `mokutil --import`, or turn Secure Boot off."
        return Problem("secure-boot-unsigned", summary, evidence, fix)
    parts = [f"the {needs.module_type} module"] * (needs.module_type != "any")
    parts += ["Fabric Manager"] * (needs.nvswitch or needs.nvlink5)
    summary = f"apt offers no driver {target}{' with ' * bool(parts)}{' and '.join(parts)}."
    return Problem("driver-version-unavailable", summary, evidence, _SOURCES)
