# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Refusals: all reasons at once, before anything has changed."""

from __future__ import annotations

from typing import Sequence

from ..runtime.model import Problem
from ..system import HostError

__all__ = ["Problem", "Refused", "refuse"]


class Refused(HostError):
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(f"{p.id}: {p.summary} ({'; '.join(p.evidence)}) {p.fix}" for p in problems))


def refuse(problems: Sequence[Problem]) -> None:
    if problems:
        raise Refused(problems)
