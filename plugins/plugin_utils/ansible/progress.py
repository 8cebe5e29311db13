# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The lines that tell how a run goes. They come from the tasks themselves, so every callback shows them."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ansible.utils.display import Display

from ...module_utils._host.redaction import redact_text

QUIET_SECONDS = 60


@dataclass
class _Step:
    """What this worker is at. Each has one task."""

    text: str = ""
    began: float = 0.0
    said: float = 0.0


_step = _Step()


def announce(step: str) -> None:
    _step.text, _step.began = step, time.monotonic()
    _show(step)


@contextlib.contextmanager
def signs_of_life(step: str, at_once: bool = False) -> Iterator[None]:
    """Repeats the last step after each minute without a line. Within another of its kind, it adds nothing."""
    if _step.text:
        yield
        return
    _step.text, _step.began, _step.said = step, time.monotonic(), time.monotonic()
    if at_once:
        _show(step)
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(max(_step.said + QUIET_SECONDS - time.monotonic(), 0)):
            if time.monotonic() >= _step.said + QUIET_SECONDS:
                _show(f"{_step.text} (for {(time.monotonic() - _step.began) / 60:.0f} min now)")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()  # a worker that ends in the middle of a line would block all others
        _step.text = ""


def _show(text: str) -> None:
    _step.said = time.monotonic()
    Display().display(stamped(redact_text(text)))


def stamped(text: str) -> str:
    return f"{time.strftime('%H:%M:%S')} {text}"


def step_of(host: str, task_name: str) -> str:
    """A task's name without its role's, as a step of that host."""
    name = task_name.rpartition(" : ")[2]
    return f"{host}: {name[:1].lower()}{name[1:]}"
