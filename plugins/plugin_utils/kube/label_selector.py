# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A label selector, from the text that `kubectl get -l` takes."""

from __future__ import annotations

import re
from typing import Any

_KEY = r"(?P<key>(?:[a-z0-9.-]+/)?[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)"
_VALUE = r"(?:[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?)?"
_FORMS = (
    rf"(?P<operator>!?)\s*{_KEY}(?P<values>)",
    rf"{_KEY}\s*(?P<operator>==?|!=)\s*(?P<values>{_VALUE})",
    rf"{_KEY}\s*(?P<operator>[<>])\s*(?P<values>\d+)",
    rf"{_KEY}\s+(?P<operator>in|notin)\s*\(\s*(?P<values>{_VALUE}(?:\s*,\s*{_VALUE})*)\s*\)",
)
_OPERATORS = {
    "": "Exists",
    "!": "DoesNotExist",
    "<": "Lt",
    ">": "Gt",
    **dict.fromkeys(("=", "==", "in"), "In"),
    **dict.fromkeys(("!=", "notin"), "NotIn"),
}


def parse_selector(text: str) -> dict[str, Any] | None:
    """As an object's `selector` has it. None for text that is empty or no selector."""
    expressions = []
    for part in re.split(r",(?![^(]*\))", text):
        found = next(filter(None, (re.fullmatch(form, part.strip(), re.ASCII) for form in _FORMS)), None)
        if found is None:
            return None
        values = [value.strip() for value in found["values"].split(",")]
        expressions.append({"key": found["key"], "operator": _OPERATORS[found["operator"]], "values": values})
    return {"matchExpressions": expressions}
