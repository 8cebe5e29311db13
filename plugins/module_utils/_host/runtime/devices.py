# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""CDI specs and OCI hooks: the two ways to reach a GPU without a runtime handler."""

from __future__ import annotations

import re

from . import layouts
from .files import Files
from .model import HOST, OPERATOR, CdiSpec, Hook, owner_of

_KIND = re.compile(r"""(?:^|[{,]\s*")kind"?\s*:\s*["']?([\w./-]+)""", re.M)
_HOST_PATH = re.compile(r"""\bhostPath"?\s*:\s*["']?(/[^\s"',}\0]+)""")
_PROGRAM = re.compile(r"""\bpath"?\s*:\s*["']?(/[^\s"',}\0]+)""")


def read_cdi_specs(files: Files) -> list[CdiSpec]:
    specs = []
    for path in files.find(layouts.CDI_SPECS):
        text = files.text(path)
        kind = _KIND.search(text)
        if not kind or not ("." + kind.group(1).partition("/")[0]).endswith(".nvidia.com"):
            continue
        needed = {*_HOST_PATH.findall(text), *filter(owner_of, _PROGRAM.findall(text))}
        # A mounted image has no device nodes, and a live host makes some of them on first use.
        missing = sorted(need for need in needed if not need.startswith("/dev/") and not files.system.exists(need))
        specs.append(CdiSpec(path, kind.group(1), missing, HOST if kind.group(1) == "nvidia.com/gpu" else OPERATOR))
    return specs


def read_hooks(files: Files) -> list[Hook]:
    hooks = []
    for path in files.find(layouts.OCI_HOOKS):
        for binary in _PROGRAM.findall(files.text(path))[:1]:
            owner = owner_of(binary)
            if owner:
                hooks.append(Hook(path, binary, files.has_program(binary), owner))
    return hooks
