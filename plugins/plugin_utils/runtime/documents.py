# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""TOML and JSON as data: planners change the data, and `render` carries that into the text."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Iterator
from typing import Any

from ...module_utils._host.runtime import toml
from ...module_utils._host.runtime.schema import Path, dig, table
from . import toml_edit
from .plan import Refusal

Data = dict[str, Any]
STRUCTURED = ("containerd", "cri-o", "docker")


def parse(kind: str, text: str | None) -> Data:
    if not text or not text.strip():
        return {}
    return json.loads(text) if kind == "docker" else toml.loads(text)


def put(data: Data, path: Path, value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(data.get(key), dict):
            data[key] = {}
        data = data[key]
    data[path[-1]] = value


def drop(data: Data, path: Path) -> None:
    table(data, path[:-1]).pop(path[-1], None)


def leaves(data: Data, prefix: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def same(one: Data, other: Data) -> bool:
    """Equal but for empty tables."""
    return dict(leaves(one)) == dict(leaves(other))


def render(kind: str, path: str, text: str, wanted: Data) -> str:
    """`text` with the least change that makes it say `wanted`."""
    data = parse(kind, text)
    if data == wanted:
        return text
    if kind == "docker":
        return _render_json(text, wanted)
    for key, value in _differences(data, wanted, ()):
        if value is None:
            drop(data, key)
        else:
            put(data, key, value)
        # An edit counts only if a second parser finds exactly that change in the result.
        edited = toml_edit.edited(text, key, value)
        if edited is None or not _says(edited, data):
            raise Refusal(
                "runtime-config-unsafe",
                f"{path} is written in a way that cannot be edited safely.",
                [f"{path}: {'.'.join(key)}"],
                "Write that setting as a plain TOML table, given once, or make the change by hand.",
            )
        text = edited
    return text


def _says(text: str, data: Data) -> bool:
    try:
        tomllib.loads(text)  # stricter than the node's parser
    except tomllib.TOMLDecodeError:
        return False
    return same(toml.loads(text), data)


def _differences(old: Data, new: Data, prefix: Path) -> list[tuple[Path, Any]]:
    found: list[tuple[Path, Any]] = [((*prefix, key), None) for key in old if key not in new]
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(dig(old, (key,)), dict):
            found += _differences(old[key], value, (*prefix, key))
        elif old.get(key) != value:
            found.append(((*prefix, key), value))
    return found


def _render_json(text: str, wanted: Data) -> str:
    indents = (line[: len(line) - len(line.lstrip())] for line in text.splitlines()[1:] if line.strip())
    return json.dumps(wanted, indent=next(indents, "") or "  ", ensure_ascii=False) + "\n"
