# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which kernel GRUB will start next."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterator

from .machine import parse_assignments

CONFIG = "/boot/grub/grub.cfg"
ENVIRONMENT = "/boot/grub/grubenv"


@dataclass
class _Entry:
    names: list[str]  # title and id
    kernel: str | None = None
    children: list[_Entry] = field(default_factory=list)


def default_kernel(config: str, environment: str = "", skip_once: bool = False) -> str | None:
    """The release that the default entry of a generated grub.cfg boots, given the text of grubenv."""
    entry = _booted(_menu(config), _choice(config, environment, skip_once))
    return entry.kernel if entry else None


def first_kernel(config: str) -> str | None:
    """That of the first entry, which update-grub gives the newest."""
    entry = _follow(_menu(config), "0")
    return entry.kernel if entry else None


def boots_first_entry(config: str, environment: str) -> bool:
    """Next and ever after, whichever kernel that entry gets. A choice that names its kernel would stay behind."""
    menu = _menu(config)
    first = _follow(menu, "0")
    choices = {_choice(config, environment, skip_once) for skip_once in (False, True)}
    named = first and first.kernel and any(first.kernel in choice for choice in choices)
    return not named and all(_booted(menu, choice) is first for choice in choices)


def entry_of(config: str, kernel: str) -> str | None:
    """The entry for this kernel, in a form that stays right when others come or go."""
    return next(_entries_of(_menu(config), kernel), None)


def _entries_of(menu: list[_Entry], kernel: str) -> Iterator[str]:
    for entry in (entry for entry in menu if entry.names):
        yield from (f"{entry.names[-1]}>{inner}" for inner in _entries_of(entry.children, kernel))
        if entry.kernel == kernel and kernel in entry.names[-1]:
            yield entry.names[-1]


def _choice(config: str, environment: str, skip_once: bool) -> str:
    saved = parse_assignments(environment)
    stated = re.findall(r'^\s*set default="?(.*?)"?\s*$', config, re.M)
    default = stated[-1] if stated else "0"
    if "saved_entry" in default:
        default = saved.get("saved_entry", "")
    once = None if skip_once else saved.get("next_entry")
    return once or default


def _booted(menu: list[_Entry], choice: str) -> _Entry | None:
    chosen = _follow(menu, choice)
    return chosen if chosen and chosen.kernel else _follow(menu, "0")


def _menu(config: str) -> list[_Entry]:
    open_entries = [_Entry([])]
    for line in map(str.strip, config.splitlines()):
        if line.startswith(("menuentry ", "submenu ")):
            entry = _Entry([single or double for single, double in re.findall(r"'([^']*)'|\"([^\"]*)\"", line)])
            open_entries[-1].children.append(entry)
            open_entries.append(entry)
        elif line == "}" and len(open_entries) > 1:
            open_entries.pop()
        elif line.startswith("linux"):
            image = re.search(r"/vmlinu[xz]-(\S+)", line)
            open_entries[-1].kernel = image[1] if image else None
    return open_entries[0].children


def _follow(menu: list[_Entry], path: str) -> _Entry | None:
    step, _separator, rest = path.partition(">")
    for number, entry in enumerate(menu):
        if step == str(number) or step in entry.names:
            return _follow(entry.children, rest or "0") if entry.children else entry
    return None
