# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One thing that is wrong, or worth knowing."""

from __future__ import annotations

from dataclasses import dataclass

ERROR = "error"
WARNING = "warning"
INFO = "info"


@dataclass(frozen=True)
class Finding:
    id: str
    severity: str
    node: str | None  # None: the cluster as a whole
    summary: str
    evidence: tuple[str, ...]
    fix: str
