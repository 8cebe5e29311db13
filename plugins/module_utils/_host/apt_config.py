# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""apt's configuration: from apt-config on a live host, else from the files."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable, Iterator

from .system import HostError, System

PARTS = "/etc/apt/apt.conf.d"
MAIN = "/etc/apt/apt.conf"

_MAX_INCLUDE_DEPTH = 10
_TOKEN = re.compile(r'(?s:/\*.*?\*/)|//.*|#(?!clear|include).*|("[^"\n]*"|[{};]|(?:[^\s{};"#/]|/(?![/*]))+|#\w+)')


@dataclass(frozen=True)
class Statement:
    """An assignment, or with `value` None a #clear. A key that ends in :: adds to a list."""

    key: str
    value: str | None
    path: str = ""


@dataclass(frozen=True)
class AptConfig:
    settings: tuple[Statement, ...] = ()

    def value(self, key: str) -> str | None:
        return next((setting.value for setting in self.settings if setting.key.lower() == key.lower()), None)

    def values(self, key: str) -> list[str]:
        prefix = f"{key.lower()}::"
        return [
            setting.value
            for setting in self.settings
            if setting.value and setting.key.lower().startswith(prefix) and "::" not in setting.key[len(prefix) :]
        ]


def parse(text: str, path: str = "") -> list[Statement]:
    """A configuration file or the output of `apt-config dump`. An #include comes back under that key."""
    statements = []
    scopes: list[str] = []
    words: list[str] = []
    for token in filter(None, _TOKEN.findall(text)):
        if token not in ("{", "}", ";"):
            words.append(token.strip('"'))
            continue
        if words[:1] == ["#clear"]:
            statements.append(Statement("".join(words[1:]), None, path))
        elif words[:1] == ["#include"]:
            statements.append(Statement("#include", "".join(words[1:]), path))
        elif len(words) > 1:
            statements.append(Statement("::".join([*scopes, words[0]]), " ".join(words[1:]), path))
        elif words and token != "{":
            statements.append(Statement("::".join([*scopes, ""]), words[0], path))
        if token == "{":
            scopes.append(words[0] if words else "")
        elif token == "}":
            del scopes[-1:]
        words = []
    return statements


def clears(statement: Statement, key: str) -> bool:
    return statement.value is None and f"{key}::".lower().startswith(f"{statement.key.rstrip(':')}::".lower())


def merge(statements: Iterable[Statement]) -> AptConfig:
    settings: dict[object, Statement] = {}
    for position, statement in enumerate(statements):
        if statement.value is None:
            settings = {slot: kept for slot, kept in settings.items() if not clears(statement, kept.key)}
        else:
            settings[position if statement.key.endswith("::") else statement.key.lower()] = statement
    return AptConfig(tuple(settings.values()))


def is_read(name: str) -> bool:
    """Whether apt reads a file of this name in its folder of drop-ins."""
    return re.fullmatch(r"[\w:-]+|[\w:-][\w:.-]*\.conf", name, re.A) is not None


def config_files(system: System) -> list[str]:
    """In the order in which apt reads them."""
    return [*_parts(system, PARTS), MAIN]


def read_statements(system: System, paths: Iterable[str], depth: int = 0) -> Iterator[Statement]:
    for path in paths:
        for statement in parse(system.read_text(path) or "", path):
            if statement.key != "#include":
                yield statement
            elif statement.value and depth < _MAX_INCLUDE_DEPTH:
                target = statement.value
                included = _parts(system, target.rstrip("/")) if target.endswith("/") else [target]
                yield from read_statements(system, included, depth + 1)


def read_config(system: System) -> AptConfig:
    if not (system.live and system.which("apt-config")):
        return merge(read_statements(system, config_files(system)))
    # Only these trees, since others hold proxy passwords.
    result = system.run(["apt-config", "dump", "Unattended-Upgrade", "APT::Periodic"], timeout=30)
    if not result.ok:
        raise HostError(f"apt cannot read its configuration: {result.stderr.strip()}")
    return parse_dump(result.stdout)


def parse_dump(output: str) -> AptConfig:
    return AptConfig(tuple(Statement(key, value) for key, value in re.findall(r'^(\S+) "(.*)";$', output, re.M)))


def _parts(system: System, folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in system.listdir(folder) if is_read(name)]
