# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Fresh package lists: the host's own, or a copy for a plan, which must change nothing."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from typing import Iterator, Sequence

from ..change import apt
from ..change.problems import Problem
from ..system import System
from ..updates import has_security_suite
from .model import SECURITY

STALE = "package-lists-stale"
_NO_HOOKS = "".join(f"#clear APT::Update::{name};\n" for name in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"))


def refresh(system: System, scope: str, options: Sequence[str] = ()) -> list[Problem]:
    """apt ends well although a mirror gave no answer, and we would take old lists for a host without updates."""
    result = apt.refresh_lists(system, options)
    faults = re.findall(r"^(?:E: |W: Failed to fetch ).*", result.output, re.M)
    if faults or not result.ok:
        summary = "apt can't refresh its lists, so there may be fixes that we don't see."
        return [Problem(STALE, summary, faults[:5] or [result.output[-1000:]], "Mend or remove that source.")]
    if scope == SECURITY and not has_security_suite(system):
        summary, fix = (
            "No source of apt is a security suite, so we can't tell the fixes.",
            "Add it, or use the scope `all`.",
        )
        return [Problem(STALE, summary, ["no suite's name ends in -security"], fix)]
    return []


@contextlib.contextmanager
def fresh_copy(system: System, scope: str) -> Iterator[list[Problem]]:
    """Meanwhile, every apt that this process starts reads the copy."""
    with tempfile.TemporaryDirectory(prefix="gpuops-lists-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)  # apt downloads as another user
        os.makedirs(f"{folder}/lists/partial")
        for path in system.glob(f"{apt.LISTS}/*_*"):  # with their dates, so that only what has changed is fetched
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(path, f"{folder}/lists", follow_symlinks=False)
        system.write_atomic(f"{folder}/copy", f'Dir::State::Lists "{folder}/lists";\n')
        system.write_atomic(f"{folder}/quiet", f'{_NO_HOOKS}Dir::Cache "{folder}";\n')
        os.environ["APT_CONFIG"] = f"{folder}/copy"
        try:
            yield refresh(system, scope, ["--config-file", f"{folder}/quiet"])
        finally:
            del os.environ["APT_CONFIG"]
