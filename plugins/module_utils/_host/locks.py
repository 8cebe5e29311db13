# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""File locks between runs on one host."""

from __future__ import annotations

import contextlib
import fcntl
import time
from typing import Iterator

from .system import HostError, System

LONGEST_STEP = 3600  # seconds; DKMS may build for several kernels


@contextlib.contextmanager
def locked(system: System, path: str) -> Iterator[None]:
    deadline = time.monotonic() + LONGEST_STEP
    with open(system.path(path), "ab") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise HostError(f"An earlier run still holds {path} after {LONGEST_STEP} seconds.") from None
                time.sleep(0.2)
        yield
