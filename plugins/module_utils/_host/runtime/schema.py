# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Where the default and the handlers are in a parsed config. The reader and the controller's editor share it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Iterator, Tuple

from . import toml
from .model import owner_of

Path = Tuple[str, ...]


def dig(data: Any, path: Path) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def table(data: Any, path: Path) -> dict[str, Any]:
    found = dig(data, path)
    return found if isinstance(found, dict) else {}


@dataclass(frozen=True)
class Section:
    """The table that names a default handler and holds the table `runtimes`."""

    path: Path
    default_key: str
    binary_keys: tuple[Path, ...]  # within a handler; new handlers get the first

    @property
    def default_path(self) -> Path:
        return (*self.path, self.default_key)

    def handler_path(self, name: str) -> Path:
        return (*self.path, "runtimes", name)

    def default(self, data: Any) -> str | None:
        name = dig(data, self.default_path)
        return name if isinstance(name, str) and name else None

    def handlers(self, data: Any) -> dict[str, dict[str, Any]]:
        return {name: body for name, body in table(data, (*self.path, "runtimes")).items() if isinstance(body, dict)}

    def binary(self, handler: Any) -> str | None:
        values = (dig(handler, key) for key in self.binary_keys)
        return next((value for value in values if isinstance(value, str) and value), None)


def _containerd(plugin: str) -> Section:
    keys = (("options", "BinaryName"), ("options", "Runtime"), ("runtime_engine",))
    return Section(("plugins", plugin, "containerd"), "default_runtime_name", keys)


CONTAINERD = {
    1: _containerd("cri"),
    2: _containerd("io.containerd.grpc.v1.cri"),
    3: _containerd("io.containerd.cri.v1.runtime"),
    4: _containerd("io.containerd.cri.v1.runtime"),
}
CRIO = Section(("crio", "runtime"), "default_runtime", (("runtime_path",),))
DOCKER = Section((), "default-runtime", (("path",),))

# Ways to set the default's binary that are older than named handlers.
LEGACY_BINARIES: tuple[Path, ...] = (
    ("plugins", "linux", "runtime"),
    ("plugins", "io.containerd.runtime.v1.linux", "runtime"),
    *((*CONTAINERD[v].path, "default_runtime", *key) for v in (1, 2) for key in CONTAINERD[v].binary_keys),
)


def section_of(kind: str, data: Any, root_version: int | None = None) -> Section:
    """The section that counts in one file. A drop-in may leave its version out."""
    if kind != "containerd":
        return CRIO if kind == "cri-o" else DOCKER
    version = dig(data, ("version",))
    if isinstance(version, int) and version in CONTAINERD:
        return CONTAINERD[version]
    present = (section for section in CONTAINERD.values() if table(data, section.path))
    return next(present, CONTAINERD.get(root_version or 1, CONTAINERD[4]))


def uses_systemd_cgroup(handler: Any) -> bool:
    return dig(handler, ("options", "SystemdCgroup")) is True


def is_nvidia_name(name: str | None) -> bool:
    """For a default that no handler defines, and so no binary identifies."""
    return name is not None and name.startswith("nvidia")


def flag_pattern(name: str) -> re.Pattern[str]:
    """An option with its value and the blank before it, in a unit or an environment file, quoted or not."""
    gap = r"(?:[ \t]|\\\n)+"
    value = r"""(?P<value>[^\s'"\\]+)"""
    return re.compile(
        rf"""(?:{gap}|(?<=[="']))(?P<q>['"]?)--{name}"""
        rf"""(?:(?P<joined>=)|(?P=q){gap})(?P<v>['"]?){value}(?P=v)(?(joined)(?P=q))"""
    )


def flag_matches(text: str, name: str) -> Iterator[re.Match[str]]:
    for match in flag_pattern(name).finditer(text):
        line = text[text.rfind("\n", 0, match.start("q")) + 1 : match.end()]
        if not line.lstrip().startswith(("#", ";")):
            yield match


def flag_values(text: str, name: str) -> list[str]:
    return [match.group("value") for match in flag_matches(text, name)]


def yaml_value(text: str, key: str) -> str | None:
    """A plain top-level value of a YAML file."""
    values = re.findall(rf"""^["']?{key}["']?[ \t]*:[ \t]*["']?([^\s"'#]+)""", text, re.M)
    return values[-1] if values else None


@dataclass(frozen=True)
class TemplateLine:
    """One line of a Go template. `path` and `value` are set where the line is plain TOML."""

    text: str
    table: Path = ()
    path: Path | None = None
    value: Any = None  # None for a table's header


def template_lines(text: str) -> list[TemplateLine]:
    lines = []
    current: Path = ()
    for line in text.splitlines(keepends=True):
        path, value = _statement(line)
        if line.lstrip().startswith("["):
            current = path or ("?",)
            lines.append(TemplateLine(line, current, path))
        else:
            lines.append(TemplateLine(line, current, None if path is None else current + path, value))
    return lines


def _statement(line: str) -> tuple[Path | None, Any]:
    try:
        value: Any = {} if "{{" in line else toml.loads(line)
    except toml.TomlError:
        return None, None
    path: Path = ()
    while isinstance(value, dict) and len(value) == 1:
        key, value = next(iter(value.items()))
        path += (key,)
    return path or None, value


def template_handlers(lines: list[TemplateLine]) -> dict[Path, str]:
    """The NVIDIA handlers that a template spells out, each with its binary."""
    return {
        line.path[:5]: line.value
        for line in lines
        if line.path and line.path[2:4] == ("containerd", "runtimes") and len(line.path) > 5 and owner_of(line.value)
    }
