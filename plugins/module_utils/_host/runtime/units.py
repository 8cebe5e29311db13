# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The command line and the environment that systemd gives a service, from its files."""

from __future__ import annotations

import posixpath
import re
import shlex
from dataclasses import dataclass, field

from .files import Files

_UNIT_FOLDERS = ("/lib/systemd/system", "/usr/lib/systemd/system", "/usr/local/lib/systemd/system")
_ASSIGNMENT = re.compile(r"^[ \t]*(\w+)[ \t]*=(.*)$", re.M)
_COMMENT = re.compile(r"^[ \t]*[#;].*\n?", re.M)


@dataclass(frozen=True)
class Command:
    words: list[str] = field(repr=False)  # these two can hold secrets
    environment: dict[str, str] = field(repr=False)
    environment_files: list[str]
    folder: str

    def values(self, *flags: str) -> list[str]:
        """The values of an option, in order. `flags` are its spellings, with their dashes."""
        found = []
        for word, following in zip(self.words, [*self.words[1:], ""]):
            flag, joined, value = word.partition("=")
            if flag in flags:
                found.append(value if joined else following)
        return found


def unit_files(files: Files, service: str, local_only: bool = False) -> list[str]:
    folders = (*(() if local_only else _UNIT_FOLDERS), "/etc/systemd/system")
    return files.find(f"{folder}/{service}.service{end}" for end in ("", ".d/*.conf") for folder in folders)


def read_command(files: Files, service: str) -> Command:
    settings = _settings(files, service)
    assignments = (word.partition("=") for line in settings.get("Environment", ()) for word in _split(line))
    environment = {name: value for name, _equals, value in assignments}
    paths = files.find(path.lstrip("-") for path in settings.get("EnvironmentFile", ()))
    for path in paths:
        environment.update((name, " ".join(_split(value))) for name, value in _assignments(files.text(path)))
    words = _split("".join(settings.get("ExecStart", ())[-1:]))
    if len(words) == 3 and words[0].endswith("sh") and re.fullmatch(r"-\w*c", words[1]):
        words = _split(words[2])
    expanded = [part for word in words for part in _expand(word, environment)]
    return Command(expanded, environment, paths, settings.get("WorkingDirectory", ["/"])[-1].lstrip("-"))


def _settings(files: Files, service: str) -> dict[str, list[str]]:
    """Of files with one name the last counts. Drop-ins follow by name, and an empty value clears a setting."""
    by_name = {posixpath.basename(path): path for path in unit_files(files, service)}
    settings: dict[str, list[str]] = {}
    for name in sorted(by_name, key=lambda name: (name.endswith(".conf"), name)):
        for key, value in _assignments(files.text(by_name[name])):
            if value:
                settings.setdefault(key, []).append(value.replace("%N", service).replace("%n", f"{service}.service"))
            else:
                settings.pop(key, None)
    return settings


def _assignments(text: str) -> list[tuple[str, str]]:
    joined = _COMMENT.sub("", text).replace("\\\n", " ")
    return [(name, value.strip()) for name, value in _ASSIGNMENT.findall(joined)]


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _expand(word: str, environment: dict[str, str]) -> list[str]:
    if re.fullmatch(r"\$\w+", word):
        return _split(environment.get(word[1:], ""))
    return [re.sub(r"\$\{(\w+)\}", lambda match: environment.get(match[1], ""), word)]
