# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads each file once, and turns what can't be read into problems."""

from __future__ import annotations

import fnmatch
import json
from typing import Any, Callable, Iterable, Mapping

from ..system import HostError, System
from . import toml
from .model import Problem, unreadable


class Files:
    """The node's files. Those in `overlay` (a snapshot's) stand in for the node's own."""

    def __init__(self, system: System, overlay: Mapping[str, bytes] | None = None) -> None:
        self.system = system
        self.problems: list[Problem] = []
        self._overlay = dict(overlay or {})
        self._content: dict[str, bytes | None] = dict(self._overlay)

    def content(self, path: str) -> bytes | None:
        if path not in self._content:
            self._content[path] = None
            try:
                self._content[path] = self.system.read_bytes(path)
            except (HostError, ValueError) as error:
                self.problems.append(unreadable(path, str(error)))
        return self._content[path]

    def text(self, path: str) -> str:
        return (self.content(path) or b"").decode("utf-8-sig", "replace")

    def find(self, patterns: Iterable[str]) -> list[str]:
        """The regular files that match, each under one name only."""
        found: dict[str, str] = {}
        for pattern in patterns:
            if "\0" in pattern:
                continue
            saved = [
                path
                for path in self._overlay
                if path.count("/") == pattern.count("/") and fnmatch.fnmatch(path, pattern)
            ]
            for path in sorted({*saved, *filter(self.system.is_file, self.system.glob(pattern))}):
                found.setdefault(self.system.resolve(path), path)
        return list(found.values())

    def toml(self, path: str) -> dict[str, Any]:
        return self._parsed(path, toml.loads)

    def json(self, path: str) -> dict[str, Any]:
        return self._parsed(path, json.loads)

    def _parsed(self, path: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        text = self.text(path)
        try:
            data = parse(text) if text.strip() else {}
            if isinstance(data, dict):
                return data
            problem = unreadable(path, "it holds no object")
        except (ValueError, RecursionError) as error:
            problem = unreadable(path, str(error))
        if problem not in self.problems:
            self.problems.append(problem)
        return {}

    def has_program(self, binary: str) -> bool:
        if "\0" in binary:
            return False
        return self.system.is_file(binary) if "/" in binary else self.system.which(binary) is not None
