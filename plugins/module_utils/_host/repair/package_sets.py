# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which packages make a headless driver, under each distribution's names. Pure functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

from ..families import is_precompiled
from ..versions import driver_version, version_key
from .counterparts import Offers

ANY, OPEN, PROPRIETARY = "any", "open", "proprietary"


@dataclass(frozen=True)
class Needs:
    """What a host asks of its driver."""

    module_type: str = ANY
    signed_for: str = ""  # the kernel that needs a signed module
    nvswitch: bool = False
    nvlink5: bool = False


# Each set has its module, and then its programs. {b} is the branch, and {o} is empty or -open.
_BUILT = (
    ("nvidia-dkms-{b}-server{o}", "nvidia-headless-{b}-server{o}", "nvidia-utils-{b}-server"),  # Ubuntu
    ("nvidia-dkms-{b}{o}", "nvidia-headless-{b}{o}", "nvidia-utils-{b}"),
    ("nvidia-dkms-{b}{o}", "nvidia-utils-{b}", "nvidia-compute-utils-{b}"),  # NVIDIA's, for Ubuntu
    ("nvidia-dkms-{b}{o}", "libnvidia-compute-{b}"),
    ("nvidia-dkms{o}", "libnvidia-compute"),  # from 590
    ("nvidia-kernel{o}-dkms", "nvidia-driver-cuda"),  # NVIDIA's, for Debian
    ("nvidia{o}-kernel-dkms", "nvidia-smi", "libcuda1"),  # Debian
)
_SIGNED = (
    ("linux-modules-nvidia-{b}-server{o}-{k}", "nvidia-headless-no-dkms-{b}-server{o}", "nvidia-utils-{b}-server"),
    ("linux-modules-nvidia-{b}{o}-{k}", "nvidia-headless-no-dkms-{b}{o}", "nvidia-utils-{b}"),
)
_FABRIC, _NVLINK5 = ("nvidia-fabricmanager-{b}", "nvidia-fabricmanager"), ("nvlink5-{b}", "nvlink5")


def package_sets(target: str, needs: Needs) -> Iterator[list[str]]:
    """The names that would do, the preferred ones first."""
    flavours = {ANY: ("", "-open"), OPEN: ("-open",), PROPRIETARY: ("",)}[needs.module_type]
    fabric = _NVLINK5 if needs.nvlink5 else _FABRIC if needs.nvswitch else ("",)
    for flavour in flavours:
        for names in _SIGNED if needs.signed_for else _BUILT:
            for manager in fabric:
                parts = {"b": target.partition(".")[0], "o": flavour, "k": needs.signed_for}
                yield [name.format(**parts) for name in (*names, manager) if name]


def choose_packages(target: str, needs: Needs, offers: Offers) -> dict[str, str]:
    """The first set that is on offer as a whole, with each package's version. Empty if none is."""

    def version_of(name: str) -> str:
        # A precompiled module has its kernel's version. Its dependencies tie it to the driver's.
        return next((v for v in offers.get(name, ()) if is_precompiled(name) or driver_version(v) == target), "")

    sets = ({name: version_of(name) for name in names} for names in package_sets(target, needs))
    return next((found for found in sets if all(found.values())), {})


def versions_on_offer(needs: Needs, offers: Offers) -> list[str]:
    """Those that suit the host, newest first."""
    versions = {driver_version(version) or "" for listed in offers.values() for version in listed} - {""}
    return sorted((v for v in versions if choose_packages(v, needs, offers)), key=version_key, reverse=True)
