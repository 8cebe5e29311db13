# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a patch is asked for, and what it comes to on one host."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..families import TOOLKIT, classify
from ..runtime.model import Problem

SECURITY, ALL, REBOOT = SCOPES = ("security", "all", "reboot")
INSTALL, REVERT, CONFIRM = "install", "revert", "confirm"  # what may be left of an earlier patch


@dataclass(frozen=True)
class Request:
    scope: str = SECURITY
    packages: tuple[str, ...] = ()  # to upgrade in any case
    version: str = ""  # of the host's driver


@dataclass(frozen=True)
class Change:
    key: str
    before: str | None  # None: it is new
    after: str | None  # None: it goes
    undone: bool = False  # by the way back

    def __str__(self) -> str:
        return f"{self.key} {self.before or '(new)'} -> {self.after or '(removed)'}"


@dataclass(frozen=True)
class Patch:
    kernel_before: str = ""
    kernel: str = ""
    driver_before: str | None = None  # the host's own
    driver: str | None = None
    changes: tuple[Change, ...] = ()
    kept: dict[str, str] = field(default_factory=dict)  # why a package stays although it has an update in the scope
    auto: tuple[str, ...] = ()  # apt's marks, for what changes
    builds: bool = False  # DKMS makes the kernel's module
    reboot: tuple[str, ...] = ()  # why, as far as that is known beforehand
    boot_notes: tuple[str, ...] = ()  # what happens to the boot loader's settings, and what it can't do
    withheld: Problem | None = None  # why the kernel's or the driver's update stays away, against the user's wish

    @property
    def has_work(self) -> bool:
        return bool(self.changes or self.reboot or self.builds)

    @property
    def versions(self) -> dict[str, str]:
        return {change.key: change.after for change in self.changes if change.after}

    @property
    def removed(self) -> list[str]:
        return [change.key for change in self.changes if not change.after]

    @property
    def undone(self) -> list[Change]:
        return [change for change in self.changes if change.undone]

    @property
    def moves_toolkit(self) -> bool:
        return any(classify(change.key) == TOOLKIT for change in self.changes)
