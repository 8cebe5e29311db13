# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Keeps credentials out of diffs, reports and messages."""

from __future__ import annotations

import re
from typing import Any

HIDDEN = "********"
_WORDS = (
    r"password|passwd|token|secret(?![a-z])|credential|(?:api|access|private|client|licen[cs]e)[-_]?key"
    r"|auth(?:orization)?(?![a-z])|dockerconfigjson"
)
_SECRET_NAME = re.compile(_WORDS, re.IGNORECASE)
_URL_USER = re.compile(r"(?<=://)[^/\s]+(?=@)")
_LEAD = rf"""(?:{_WORDS})(?:-data|\w{{0,40}})\\?["']?\s*[=:]\s*|--[\w-]{{0,40}}(?:password|token|api-key) +(?!-)"""
_ASSIGNMENT = re.compile(
    rf"""((?:{_LEAD})(?:\\?(["']))?(?:Bearer |Basic )?)(?(2)(?:\\.(?![,}}])|(?!\2)[^\\\n])+|[^\s"',]+)""", re.IGNORECASE
)
_JWT = re.compile(r"eyJ[\w-]{8,}\.[\w-]+\.[\w-]+")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z)", re.DOTALL)


def redact_text(text: str) -> str:
    for pattern in (_PRIVATE_KEY, _JWT, _URL_USER):
        text = pattern.sub(HIDDEN, text)
    return _ASSIGNMENT.sub(rf"\1{HIDDEN}", text)


def redact(value: Any, name: str = "") -> Any:
    """Hides strings under a telling key, or in an environment entry with a telling name."""
    if isinstance(value, dict):
        if value.get("kind") == "Secret":
            value = {key: HIDDEN if key in ("data", "stringData") else entry for key, entry in value.items()}
        return {k: redact(v, str(value.get("name", "")) if k == "value" else str(k)) for k, v in value.items()}
    if isinstance(value, list):
        return [redact(entry, name) for entry in value]
    if isinstance(value, str):
        return HIDDEN if value and _SECRET_NAME.search(name) else redact_text(value)
    return HIDDEN if type(value) is int and "passw" in name.lower() else value
