# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The token of the turn that may change this host. A run that has lost its turn is refused, however long it slept."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

from .locks import locked
from .system import HostError, System

STATE_FOLDER = "/var/lib/gpuops-nvidia"
TOKEN = f"{STATE_FOLDER}/turn"
LOCK = "/run/gpuops-nvidia-turn.lock"
VARIABLE = "GPUOPS_NVIDIA_TURN"
LOST = "This run's turn on the host has ended, or another run has taken it over. It changes nothing more. Run it again."


def read_token(system: System) -> str:
    return system.read_value(TOKEN) or ""


def replace_token(system: System, old: str, new: str) -> None:
    """Compare and swap. It waits for a step of the earlier turn that is under way."""
    with locked(system, LOCK):
        if read_token(system) not in (old, new):
            raise HostError(LOST)
        system.write_atomic(TOKEN, new + "\n", 0o644)


@contextlib.contextmanager
def own_turn(system: System) -> Iterator[None]:
    """Keeps the caller's turn for the length of a step. A module that is used alone has none, and needs none."""
    token = os.environ.get(VARIABLE)
    with locked(system, LOCK) if token else contextlib.nullcontext():
        if token and read_token(system) != token:
            raise HostError(LOST)
        yield
