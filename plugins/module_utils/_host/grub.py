# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which kernel GRUB will start next."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .machine import parse_assignments


@dataclass
class _Entry:
    names: list[str]  # title and id
    kernel: str | None = None
    children: list[_Entry] = field(default_factory=list)


def default_kernel(config: str, environment: str = "", skip_once: bool = False) -> str | None:
    """The release that the default entry of a generated grub.cfg boots, given the text of grubenv."""
    saved = parse_assignments(environment)
    stated = re.findall(r'^\s*set default="?(.*?)"?\s*$', config, re.M)
    default = stated[-1] if stated else "0"
    if "saved_entry" in default:
        default = saved.get("saved_entry", "")
    menu = _menu(config)
    once = None if skip_once else saved.get("next_entry")
    return _follow(menu, once or default) or _follow(menu, "0")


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


def _follow(menu: list[_Entry], path: str) -> str | None:
    step, _separator, rest = path.partition(">")
    for number, entry in enumerate(menu):
        if step == str(number) or step in entry.names:
            return _follow(entry.children, rest or "0") if entry.children else entry.kernel
    return None
