# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The node's two steps of container_runtime. The controller decides between them."""

from __future__ import annotations

import contextlib
import os
import stat
from dataclasses import asdict
from typing import Any

from ..system import CONFIG_LIMIT, HostError, System
from . import layouts, schema, services
from .actor import Actor, Pending, Write, read_pending
from .files import Files
from .model import Runtime, Source
from .reader import read_runtime, survey
from .transfer import decode, encode
from .trial import try_config


def read(system: System, saved: dict[str, bytes] | None = None, saved_dir: str | None = None) -> dict[str, Any]:
    """All that the controller needs for a plan. It holds whole files, so it must never be shown."""
    files = Files(system)
    runtime, sources = survey(files)
    paths = [*runtime.config_files, *(hook.path for hook in runtime.hooks)]
    if runtime.config_path:
        paths.append(runtime.config_path)
    found: dict[str, Any] = {
        "now": _view(runtime, sources),
        "pending": read_pending(system).services,
        "running_toolkit": _running_toolkit(system, runtime),
        "earlier_defaults": _earlier_defaults(system, runtime),
        "toolkit": system.which("/usr/bin/nvidia-container-runtime") or system.which("nvidia-container-runtime"),
    }
    if saved is not None or saved_dir is not None:
        saved, modes = _read_folder(saved_dir) if saved_dir else (saved or {}, {})
        then, then_sources = survey(Files(system, saved))
        known = [path for path in then.config_files if path in saved]
        paths += then.config_files
        if found["toolkit"] and runtime.distribution in layouts.FINDS_RUNTIMES:
            paths += layouts.OPERATOR_RUNTIMES
        found.update(then=_view(then, then_sources), saved={path: encode(saved[path]) for path in known}, modes=modes)
    return {**found, "files": {path: encode(files.content(path)) for path in paths}}


def _view(runtime: Runtime, sources: list[Source]) -> dict[str, Any]:
    return {"runtime": asdict(runtime), "sources": [asdict(source) for source in sources]}


def _running_toolkit(system: System, runtime: Runtime) -> bool | None:
    if runtime.name and services.has_systemd(system):
        with contextlib.suppress(HostError):
            return services.uses_host_toolkit(services.running(system, runtime))
    return None


def _earlier_defaults(system: System, runtime: Runtime) -> list[str]:
    """The defaults in backups beside containerd's config, newest first."""
    if runtime.name != "containerd":
        return []
    files = Files(system)
    backups = [path for path in files.find([f"{runtime.config_path}?*"]) if not path.endswith(".tmpl")]
    backups.sort(key=lambda path: getattr(system.stat(path), "st_mtime", 0), reverse=True)
    names = (schema.section_of("containerd", data).default(data) for data in map(files.toml, backups))
    return [name for name in names if name]


def _read_folder(folder: str) -> tuple[dict[str, bytes], dict[str, int]]:
    if not os.path.isdir(folder):
        raise HostError(f"saved_dir {folder} is not a folder on the node")
    snapshot = System(root=folder)
    contents, modes = {}, {}
    for parent, _folders, names in os.walk(snapshot.root):
        for name in names:
            path = "/" + os.path.relpath(os.path.join(parent, name), snapshot.root)
            found = snapshot.stat(path)
            content = snapshot.read_bytes(path) if found and found.st_size <= CONFIG_LIMIT else None
            if found and content is not None:
                contents[path], modes[path] = content, stat.S_IMODE(found.st_mode)
    return contents, modes


def apply(system: System, plan: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    problems = []
    for trial in plan["trials"]:
        problems += try_config(system, trial["kind"], [decode(text) or b"" for text in trial["contents"]])
    if not problems and not check_mode:
        writes = [Write(item["path"], item["was"], decode(item["content"]), item["mode"]) for item in plan["writes"]]
        owed = Pending(plan["services"], plan["reload_units"])
        actor = Actor(system, read_runtime(system), plan["timeout"])
        problems = actor.apply(writes, owed, plan["restart"], plan["toolkit_is_default"])
    return {"problems": [asdict(problem) for problem in problems]}


def run(system: System, request: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if request["step"] == "apply":
        return apply(system, request, check_mode)
    saved = request.get("saved")
    contents = None if saved is None else {path: decode(text) or b"" for path, text in saved.items()}
    return read(system, contents, request.get("saved_dir"))
