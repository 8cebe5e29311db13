# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One thing that is wrong, or worth knowing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

ERROR = "error"
WARNING = "warning"
INFO = "info"
SEVERITIES = (ERROR, WARNING, INFO)

HARDWARE = "hardware"
DRIVER = "driver"
RUNTIME = "runtime"
PLUGIN = "plugin"
OPERATOR = "operator"
LAYERS = (HARDWARE, DRIVER, RUNTIME, PLUGIN, OPERATOR)  # from the bottom up


@dataclass(frozen=True)
class Finding:
    id: str
    severity: str
    node: str | None  # None: the cluster as a whole
    summary: str
    evidence: tuple[str, ...]
    fix: str
    layer: str | None = None  # None: it is about access, the drain or the run, not about the GPU stack
    symptoms: tuple[str, ...] = ()  # the ids of the findings that follow from this one; the evidence has their text

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Finding:
        """From `asdict`'s result, after Ansible has made lists of its tuples."""
        return cls(**{**given, "evidence": tuple(given["evidence"]), "symptoms": tuple(given["symptoms"])})
