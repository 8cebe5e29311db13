# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A read-only TOML parser for nodes, whose Python may have none. Dates stay text."""

from __future__ import annotations

import re
from typing import Any

_BLANK = re.compile(r"(?:[ \t\r\n]+|#[^\n]*)*")
_SPACE = re.compile(r"[ \t]*")
_LINE_END = re.compile(r"[ \t]*(?:#[^\n]*)?(?:\r?\n|\Z)")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_SCALAR = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:[\w:.+-]+|[\w:.+-]+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d")
_STRINGS = (  # pattern, and whether backslashes escape
    (re.compile(r'"""(?:\r?\n)?((?:[^"\\]|\\.|"(?!""))*"{0,2})"""', re.S), True),
    (re.compile(r"'''(?:\r?\n)?((?:[^']|'(?!''))*'{0,2})'''"), False),
    (re.compile(r'"((?:[^"\\\n]|\\.)*)"'), True),
    (re.compile(r"'([^'\n]*)'"), False),
)
_ESCAPE = re.compile(r"\\(?:[ \t]*\r?\n[ \t\r\n]*|(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(.))")
_ESCAPED = {"b": "\b", "t": "\t", "n": "\n", "f": "\f", "r": "\r", "e": "\x1b", '"': '"', "\\": "\\"}


class TomlError(ValueError):
    """Names the line and never quotes it, since it may hold a password."""


def loads(text: str) -> dict[str, Any]:
    parser = _Parser(text)
    try:
        return parser.document()
    except (ValueError, KeyError, OverflowError, RecursionError):
        line = text.count("\n", 0, parser.at) + 1
        raise TomlError(f"invalid TOML in line {line}") from None


def _unescape(match: re.Match[str]) -> str:
    code, letter = match.groups()
    if code:
        return chr(int(code[1:], 16))
    return _ESCAPED[letter] if letter else ""


def _descend(table: dict[str, Any], path: list[str]) -> dict[str, Any]:
    for key in path:
        child = table.setdefault(key, {})
        table = child[-1] if isinstance(child, list) and child else child
        if not isinstance(table, dict):
            raise ValueError("not a table")
    return table


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def document(self) -> dict[str, Any]:
        root: dict[str, Any] = {}
        table = root
        self._skip("\ufeff")
        while self._take(_BLANK).end() < len(self.text):
            if self._skip("[["):
                path = self._key("]]")
                tables = _descend(root, path[:-1]).setdefault(path[-1], [])
                if not isinstance(tables, list):
                    raise ValueError("not an array")
                table = {}
                tables.append(table)
            elif self._skip("["):
                table = _descend(root, self._key("]"))
            else:
                self._pair(table)
            self._take(_LINE_END)
        return root

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = pattern.match(self.text, self.at)
        if not match:
            raise ValueError("unexpected text")
        self.at = match.end()
        return match

    def _skip(self, word: str) -> bool:
        found = self.text.startswith(word, self.at)
        if found:
            self.at += len(word)
        return found

    def _string(self) -> str | None:
        for pattern, escapes in _STRINGS:
            match = pattern.match(self.text, self.at)
            if match:
                self.at = match.end()
                return _ESCAPE.sub(_unescape, match.group(1)) if escapes else match.group(1)
        return None

    def _key(self, end: str) -> list[str]:
        path = []
        while True:
            self._take(_SPACE)
            quoted = self._string()
            path.append(self._take(_BARE_KEY).group() if quoted is None else quoted)
            self._take(_SPACE)
            if self._skip(end):
                return path
            if not self._skip("."):
                raise ValueError("unfinished key")

    def _pair(self, table: dict[str, Any]) -> None:
        path = self._key("=")
        parent = _descend(table, path[:-1])
        if path[-1] in parent:
            raise ValueError("key given twice")
        self._take(_SPACE)
        parent[path[-1]] = self._value()

    def _value(self) -> Any:
        if self._skip("["):
            items = []
            while self._more("]"):
                items.append(self._value())
            return items
        if self._skip("{"):
            table: dict[str, Any] = {}
            while self._more("}"):
                self._pair(table)
            return table
        string = self._string()
        return self._scalar() if string is None else string

    def _more(self, end: str) -> bool:
        self._take(_BLANK)
        self._skip(",")
        self._take(_BLANK)
        return not self._skip(end)

    def _scalar(self) -> Any:
        word = self._take(_SCALAR).group()
        if word in ("true", "false"):
            return word == "true"
        if _DATE.match(word):
            return word
        try:
            return int(word, 0)
        except ValueError:
            return float(word)
