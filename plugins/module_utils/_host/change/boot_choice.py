# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Tells GRUB which kernel to boot: by default, or once."""

from __future__ import annotations

import shlex

from .. import grub
from ..kernel import next_kernel, running_kernel
from ..system import HostError, System
from . import detached

PIN = "/etc/default/grub.d/zz-gpuops-nvidia.cfg"
_HEADER = "# From gpuops.nvidia: the GPUs are known to work on this kernel. `patch` removes this file.\n"
_READ_ONLY = ("btrfs", "zfs", "f2fs")  # for GRUB


def has_grub(system: System) -> bool:
    return bool(system.which("update-grub") and grub.entry_of(_config(system), running_kernel(system) or ""))


def users_kernel(system: System) -> str | None:
    """The kernel that the user has told GRUB to boot, if they have."""
    config = _config(system)
    if system.exists(PIN) or grub.boots_first_entry(config, system.read_value(grub.ENVIRONMENT) or ""):
        return None
    return next_kernel(system)


def may_choose(system: System) -> bool:
    return has_grub(system) and not users_kernel(system)


def first_kernel(system: System) -> str | None:
    """What would boot without our pin."""
    return grub.first_kernel(_config(system)) if system.exists(PIN) else next_kernel(system)


def once_obstacle(system: System) -> str:
    """Why GRUB can't forget a one-time choice as it boots, if so. It has to write grubenv for that."""
    if not system.is_file(grub.ENVIRONMENT):
        return f"there is no {grub.ENVIRONMENT}"
    layers, kind = (system.run(["grub-probe", "-t", t, grub.ENVIRONMENT]).stdout.split() for t in ("abstraction", "fs"))
    unwritable = [*layers, *(name for name in kind if name in _READ_ONLY)]
    return f"GRUB can't write {grub.ENVIRONMENT} on {' and '.join(unwritable)}" if unwritable else ""


def write_pin(system: System, kernel: str) -> None:
    """From the next update-grub on, this kernel is the default. A new kernel's package runs that itself."""
    settings = f"GRUB_DEFAULT={shlex.quote(_entry(system, kernel))}\nGRUB_SAVEDEFAULT=false\n"
    system.write_atomic(PIN, _HEADER + settings, 0o644)


def pin(system: System, kernel: str) -> None:
    write_pin(system, kernel)
    _forget_once(system)
    if f'"{_entry(system, kernel)}"' not in _config(system):
        detached.run(system, ["update-grub"])
    _require_next(system, kernel)


def boot_once(system: System, kernel: str, otherwise: str) -> None:
    """Where GRUB can't do that, the kernel is the default until it is pinned back."""
    if kernel == otherwise or once_obstacle(system):
        pin(system, kernel)
        return
    pin(system, otherwise)
    system.check(["grub-reboot", _entry(system, kernel)])
    _require_next(system, kernel)


def settle(system: System) -> None:
    """Makes the running kernel the default: by the user's own settings, if they choose it."""
    running = running_kernel(system)
    if not (running and system.exists(PIN)):
        return
    if first_kernel(system) != running:
        pin(system, running)
        return
    # The file goes last, so that a run which is cut off is continued.
    system.write_atomic(PIN, _HEADER)
    _forget_once(system)
    detached.run(system, ["update-grub"])
    if next_kernel(system) == running:
        system.remove(PIN)
    else:
        pin(system, running)


def _forget_once(system: System) -> None:
    if "\nnext_entry=" in (system.read_value(grub.ENVIRONMENT) or ""):
        system.check(["grub-editenv", grub.ENVIRONMENT, "unset", "next_entry"])


def _require_next(system: System, kernel: str) -> None:
    if next_kernel(system) != kernel:
        raise HostError(f"GRUB would boot {next_kernel(system)}, and not {kernel}. Something overrides {PIN}.")


def _entry(system: System, kernel: str) -> str:
    entry = grub.entry_of(_config(system), kernel)
    if entry is None:
        raise HostError(f"{grub.CONFIG} has no entry for the kernel {kernel}. Run update-grub.")
    return entry


def _config(system: System) -> str:
    return system.read_text(grub.CONFIG) or ""
