# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Keeps credentials out of diffs, reports and messages."""

from __future__ import annotations

import re
from typing import Any

HIDDEN = "********"
_WORDS = r"password|passwd|token|secret(?![a-z])|credential|api[-_]?key|access[-_]?key|private[-_]?key|auth(?![a-z])"
_SECRET_NAME = re.compile(_WORDS, re.IGNORECASE)
_URL_USER = re.compile(r"(?<=://)[^/\s]+(?=@)")
_ASSIGNMENT = re.compile(
    rf"""((?:{_WORDS})\w{{0,40}}["']?\s*[=:]\s*["']?(?:Bearer |Basic )?)[^\s"',]+""", re.IGNORECASE
)
_JWT = re.compile(r"eyJ[\w-]{8,}\.[\w-]+\.[\w-]+")


def redact_text(text: str) -> str:
    return _ASSIGNMENT.sub(rf"\1{HIDDEN}", _URL_USER.sub(HIDDEN, _JWT.sub(HIDDEN, text)))


def redact(value: Any, name: str = "") -> Any:
    """Hides strings under a telling key, or in an environment entry with a telling name."""
    if isinstance(value, dict):
        return {k: redact(v, str(value.get("name", "")) if k == "value" else str(k)) for k, v in value.items()}
    if isinstance(value, list):
        return [redact(entry, name) for entry in value]
    if isinstance(value, str):
        return HIDDEN if value and _SECRET_NAME.search(name) else redact_text(value)
    return value
