# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Diffs that show the settings which change and no line around them, since these files hold passwords."""

from __future__ import annotations

import difflib
import json

import tomlkit

from ...module_utils._host.runtime.transfer import mask
from .documents import STRUCTURED, leaves, parse

# Only these values are shown. A drop-in may be a copy of all settings, with the registries' logins.
_SHOWN = {"default_runtime_name", "default_runtime", "default-runtime", "runtimes", "runtime", "imports", "version"}
_HIDDEN = {"registry", "monitor_env", "Env"}


def describe(kind: str, path: str, before: str | None, after: str | None) -> str:
    header = [f"--- {'/dev/null' if before is None else path}", f"+++ {'/dev/null' if after is None else path}"]
    if kind in STRUCTURED:
        old, new = (dict(leaves(parse(kind, text))) for text in (before, after))
        body = [_line("-", key, value) for key, value in old.items() if new.get(key) != value]
        body += [_line("+", key, value) for key, value in new.items() if old.get(key) != value]
        body = body or ["(comments and layout only)"]
    elif before is None or after is None:
        body = ["(the whole file)"]
    else:
        body = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm=""))[2:]
    return mask("\n".join([*header, *body, ""])).encode(errors="replace").decode()


def _line(sign: str, key: tuple[str, ...], value: object) -> str:
    shown = not _SHOWN.isdisjoint(key) and _HIDDEN.isdisjoint(key)
    return f"{sign}{tomlkit.key(key).as_string()} = {json.dumps(value) if shown else '********'}"
