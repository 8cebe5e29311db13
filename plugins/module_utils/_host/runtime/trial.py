# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Lets a daemon's own program read copies of the new files before they go live."""

from __future__ import annotations

import os
import tempfile

from ..redaction import redact_foreign
from ..system import NOT_FOUND, Result, System
from . import schema, toml
from .model import Problem


def try_config(system: System, kind: str, contents: list[bytes]) -> list[Problem]:
    """`contents` are in merge order. For containerd, the first imports the others as 1.toml, 2.toml and so on."""
    if not system.live:
        return []
    with tempfile.TemporaryDirectory() as folder:
        paths = [os.path.join(folder, f"{number}.toml") for number in range(len(contents))]
        if kind == "cri-o":  # which merges in the order of the names
            paths = [os.path.join(folder, f"{number:04}.conf") for number in range(len(contents))]
        for path, content in zip(paths, contents):
            with open(path, "wb") as file:
                file.write(content)
        if kind == "containerd":
            result = system.run([_containerd_program(system), "--config", paths[0], "config", "dump"])
        elif kind == "cri-o":
            result = system.run(["crio", "--config", os.devnull, "--config-dir", folder, "config"])
        else:
            result = system.run(["dockerd", "--validate", "--config-file", paths[0]])
    if result.rc == NOT_FOUND or "unknown flag: --validate" in result.stderr:  # Docker has it since 23
        return []
    if not result.ok:
        return [_rejected(kind, result)]
    return _check_default(system, result.stdout) if kind == "containerd" else []


def _containerd_program(system: System) -> str:
    """The running daemon's program, since the one on PATH may be of another release."""
    pid = system.run(["systemctl", "show", "--property=MainPID", "--value", "containerd"]).stdout.strip()
    program = system.readlink(f"/proc/{pid}/exe") if pid.isdigit() else None
    return program if program and program.endswith("/containerd") else "containerd"


def _rejected(kind: str, result: Result) -> Problem:
    return Problem(
        "runtime-config-rejected",
        f"{kind} does not accept its config with the change, so nothing was written.",
        [redact_foreign(line) for line in result.stderr.strip().splitlines()[-1:]],
        f"Check that {kind} accepts the config as it is now, and correct what it names.",
    )


def _check_default(system: System, dump: str) -> list[Problem]:
    """containerd 1 and 2 merge imports differently, and only the dump shows what came of it."""
    try:
        data = toml.loads(dump)
    except toml.TomlError:
        return []
    # The dump's own version may be the root file's, while its tables are those of the program.
    section = next((s for s in reversed(list(schema.CONTAINERD.values())) if s.default(data)), None)
    if section is None:
        return []
    name = section.default(data) or ""
    handler = section.handlers(data).get(name)
    if handler is None:
        fault = f"The default handler {name} would not be defined."
    else:
        binary = section.binary(handler) or "runc"
        if ".runc." not in str(handler.get("runtime_type")) or system.which(binary):
            return []
        fault = f"The default handler {name} needs {binary}, which is not installed."
    return [
        Problem(
            "runtime-default-unusable",
            "No container could start with containerd's new default handler, so nothing was written.",
            [fault],
            "Define that handler and install its program, or name another in host_driver_purge_default_handler.",
        )
    ]
