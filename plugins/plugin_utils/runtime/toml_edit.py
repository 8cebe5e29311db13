# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One change to a TOML text, with tomlkit, that leaves the other lines and all comments as they are.

tomlkit's mapping interface takes the comments below a table along with it, and regroups tables that are
written apart. So the edits work on its list of items.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Comment, InlineTable, Table, Whitespace

from ...module_utils._host.runtime.schema import Path

Body = list[tuple[Any, Any]]


def edited(text: str, path: Path, value: Any) -> str | None:
    """The text with `path` set to `value`, or without it for None. None: tomlkit can't do that."""
    if text and not text.endswith("\n"):
        text += "\n"
    try:
        return _in_place(text, path, value)
    except (TOMLKitError, ValueError, LookupError, TypeError):
        return None


def _bodies(body: Body, prefix: Path = ()) -> Iterator[tuple[Path, Body]]:
    for key, item in body:
        if isinstance(item, Table):
            yield (*prefix, key.key), item.value.body
            yield from _bodies(item.value.body, (*prefix, key.key))


def _comments(item: Any) -> str:
    """The comment lines within an item. Those at a table's end usually speak of the next table."""
    if isinstance(item, Table):
        return "".join(_comments(child) for _key, child in item.value.body)
    return item.as_string() if isinstance(item, Comment) else ""


def _in_place(text: str, path: Path, value: Any) -> str:
    document = tomlkit.parse(text)
    if (inline := _inline_parent(document, path)) is not None:  # it holds no comment that could be lost
        inline.pop(path[-1]) if value is None else inline.update({path[-1]: value})
        return document.as_string()
    parents = [body for at, body in [((), document.body), *_bodies(document.body)] if at == path[:-1]]
    places = [(body, n) for body in parents for n, (key, _item) in enumerate(body) if key and key.key == path[-1]]
    for body, index in places:
        key, old = body[index]
        if value is None:
            body[index] = (None, Whitespace(_comments(old) if isinstance(old, Table) else _remark(old)))
        else:
            body[index] = (key, _like(old, value))
    if not places:
        if value is not None and (isinstance(value, dict) or not parents):
            return _appended(text, path, value)
        if value is None:
            raise LookupError(path)
        _insert(parents, path[-1], value)
    return document.as_string()


def _inline_parent(document: Any, path: Path) -> InlineTable | None:
    for key in path[:-1]:
        document = document.get(key, {})
    return document if isinstance(document, InlineTable) else None


def _remark(item: Any) -> str:
    return f"{item.trivia.indent}{item.trivia.comment}\n" if item.trivia.comment else ""


def _like(old: Any, value: Any) -> Any:
    literal = isinstance(value, str) and old.as_string().startswith("'")
    new: Any = tomlkit.string(value, literal=True) if literal else tomlkit.item(value)
    for part in ("indent", "comment_ws", "comment", "trail"):
        setattr(new.trivia, part, getattr(old.trivia, part))
    return new


def _insert(parents: list[Body], name: str, value: Any) -> None:
    """Put a key below the last plain key of its table."""
    plain = [(body, n) for body in parents for n, (key, item) in enumerate(body) if key and not item.is_table()]
    body, index = plain[-1] if plain else (parents[0], -1)
    new = tomlkit.item(value)
    new.trivia.indent = body[index][1].trivia.indent if plain else ""
    body.insert(index + 1, (tomlkit.key(name), new))


def _appended(text: str, path: Path, value: Any) -> str:
    for key in reversed(path):
        value = {key: value}
    return text + ("\n" if text.strip() else "") + tomlkit.dumps(value)
