# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Diffs that show the settings which change and no line around them, since these files hold passwords."""

from __future__ import annotations

import difflib
import json
import re

import tomlkit

from ...module_utils._host.redaction import redact_foreign, redact_settings
from .documents import STRUCTURED, Data, leaves, parse

_WORD = re.compile(r"""[^\s"']+""")


def describe(kind: str, path: str, before: str | None, after: str | None) -> str:
    header = [f"--- {'/dev/null' if before is None else path}", f"+++ {'/dev/null' if after is None else path}"]
    if kind in STRUCTURED:
        old, new = parse(kind, before), parse(kind, after)
        body = [*_settings("-", old, new), *_settings("+", new, old)] or ["(comments and layout only)"]
    elif before is None or after is None:
        body = ["(the whole file)"]
    else:
        changed = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm=""))[2:]
        body = [line if line.startswith("@@") else _own_words(line, changed) for line in changed]
    return "\n".join([*header, *body, ""]).encode(errors="replace").decode()


def _settings(sign: str, own: Data, other: Data) -> list[str]:
    shown, others = dict(leaves(redact_settings(own))), dict(leaves(other))
    changed = (key for key, value in leaves(own) if others.get(key) != value)
    return [f"{sign}{tomlkit.key(key).as_string()} = {json.dumps(shown[key])}" for key in changed]


def _own_words(line: str, changed: list[str]) -> str:
    """Without the words that stay: a command line has its tokens beside the flag that we change."""
    sign, opposite = line[0], "+" if line[0] == "-" else "-"
    staying = {word for other in changed if other[0] == opposite for word in _WORD.findall(other[1:])}
    shortened = _WORD.sub(lambda word: "..." if word[0] in staying else word[0], line[1:])
    return sign + redact_foreign(re.sub(r"\.\.\.(\W+\.\.\.)+", "...", shortened))
