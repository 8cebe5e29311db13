# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the runtime's settings from its files."""

from __future__ import annotations

import dataclasses
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from ..driver import library_path
from ..system import System
from . import detect, layouts, schema, toml, units
from .devices import read_cdi_specs, read_hooks
from .files import Files
from .layouts import Layout
from .model import HOST, Docker, Handler, Problem, Runtime, Source, ToolkitConfig, owner_of, unreadable

_TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
_RESTRICTION = re.compile(r"^[ \t]*accept-nvidia-visible-devices-envvar-when-unprivileged[ \t]*=[ \t]*false", re.M)


@dataclass
class _Merged:
    """The settings after all files, of which the later ones win."""

    default: str | None = None
    default_unexplained: bool = False
    version: int | None = None
    enable_cdi: bool | None = None
    binaries: dict[str, tuple[str, str]] = field(default_factory=dict)  # handler: its binary, and the file
    systemd_cgroup: dict[str, bool] = field(default_factory=dict)
    runc_handlers: set[str] = field(default_factory=set)  # those to which SystemdCgroup applies
    sources: list[Source] = field(default_factory=list)

    def add(self, path: str, kind: str, data: dict[str, Any]) -> None:
        section = schema.section_of(kind, data, self.version)
        self.default = section.default(data) or self.default
        switch = schema.dig(data, (*section.path[:-1], "enable_cdi"))
        if kind == "containerd" and isinstance(switch, bool):
            self.enable_cdi = switch
        for name, handler in section.handlers(data).items():
            binary = section.binary(handler)
            if binary:
                self.binaries[name] = (binary, path)
            if "runc" in str(handler.get("runtime_type")):
                self.runc_handlers.add(name)
            if schema.dig(handler, ("options", "SystemdCgroup")) is not None:
                self.systemd_cgroup[name] = schema.uses_systemd_cgroup(handler)
        for key in schema.LEGACY_BINARIES:
            if owner_of(schema.dig(data, key)):
                self.binaries[self.default or "runc"] = (schema.dig(data, key), path)

    def handlers(self, files: Files) -> list[Handler]:
        found = ((name, binary, owner_of(binary), path) for name, (binary, path) in sorted(self.binaries.items()))
        return [Handler(name, binary, files.has_program(binary), by, path) for name, binary, by, path in found if by]

    def default_is_nvidia(self) -> bool:
        if self.default in self.binaries:
            return owner_of(self.binaries[self.default][0]) is not None
        return schema.is_nvidia_name(self.default)


def read_runtime(system: System) -> Runtime:
    """Runs no command, and reports a broken file among `problems`."""
    return survey(Files(system))[0]


def survey(files: Files) -> tuple[Runtime, list[Source]]:
    """The runtime, and the files behind it that may be edited, in the order in which they are merged."""
    choice = detect.choose(files)
    docker = _docker(files)
    runtime, sources = Runtime(), []
    if choice:
        merged = docker if choice.layout.name == "docker" else _cri(files, choice)
        runtime, sources = _describe(files, choice, merged), list(merged.sources)
    beside = None
    if runtime.name != "docker" and docker.sources:
        beside = Docker(docker.default or "runc", docker.handlers(files))
        sources += docker.sources
    specs, hooks = read_cdi_specs(files), read_hooks(files)
    sources += [Source(spec.path, "cdi") for spec in specs if spec.owner == HOST]
    sources += [Source(hook.path, "hook") for hook in hooks if hook.owner == HOST]
    runtime = dataclasses.replace(
        runtime,
        docker=beside,
        cdi_specs=specs,
        hooks=hooks,
        config_files=[source.path for source in sources],
        restricts_envvar=any(_RESTRICTION.search(files.text(path)) for path in files.find([_TOOLKIT_CONFIG])),
        toolkit_config=_toolkit_config(files) if files.find([_TOOLKIT_CONFIG]) else None,
        problems=list(files.problems),
    )
    return runtime, sources


def _toolkit_config(files: Files) -> ToolkitConfig:
    try:
        data = toml.loads(files.text(_TOOLKIT_CONFIG))
    except (ValueError, RecursionError) as error:
        return ToolkitConfig(_TOOLKIT_CONFIG, str(error))
    cli = schema.table(data, ("nvidia-container-cli",))
    root, program, ldconfig = (str(cli.get(key, "")).replace("\0", "") for key in ("root", "path", "ldconfig"))
    # The toolkit adds or drops .real as the host needs it.
    ldconfigs = [re.sub(r"^@|\.real$", "", ldconfig) + ending for ending in ("", ".real")]
    dead = {
        "root": root.rstrip("/") and not library_path(files.system, root.rstrip("/")),
        "path": program and not files.has_program(program),
        "ldconfig": ldconfig.startswith("@") and not any(map(files.system.is_file, ldconfigs)),
    }
    allowed = ldconfig[:1] in "@" or schema.dig(data, ("features", "allow-ldconfig-from-container"))
    return ToolkitConfig(
        _TOOLKIT_CONFIG,
        mode=str(schema.dig(data, ("nvidia-container-runtime", "mode")) or "auto"),
        no_cgroups=cli.get("no-cgroups") is True,
        accepts_mounts=data.get("accept-nvidia-visible-devices-as-volume-mounts") is True,
        container_ldconfig=None if allowed else ldconfig,
        dead_paths=[f'{key} = "{cli[key]}"' for key, is_dead in dead.items() if is_dead],
    )


def _describe(files: Files, choice: detect.Choice, merged: _Merged) -> Runtime:
    layout = choice.layout
    if layout.name != "cri-o":  # whose built-in default differs by release
        merged.default = merged.default or "runc"
    cgroup = merged.systemd_cgroup.get(merged.default or "", False) if layout.name == "containerd" else None
    handlers = merged.handlers(files)
    used = merged.runc_handlers & {merged.default, *(handler.name for handler in handlers)}
    return Runtime(
        name=layout.name,
        distribution=layout.distribution,
        socket=layout.socket,
        service=choice.service,
        config_path=layout.config,
        config_version=merged.version,
        settings_path=layout.settings,
        default_handler=merged.default,
        default_unexplained=merged.default_unexplained,
        handlers=handlers,
        default_is_nvidia=merged.default_is_nvidia(),
        managed_by=detect.managed_by(files, [source.path for source in merged.sources]),
        systemd_cgroup=cgroup,
        cgroup_drivers={name: "systemd" if merged.systemd_cgroup.get(name) else "cgroupfs" for name in sorted(used)},
        kubelet_cgroup_driver=detect.kubelet_cgroup_driver(files) if layout.distribution == "generic" else None,
        enable_cdi=merged.enable_cdi,
        toolkit_env=dict(layout.toolkit_env),
    )


def imports_of(path: str, data: Any) -> list[str]:
    """A containerd file's import patterns, made absolute."""
    imports = schema.dig(data, ("imports",))
    names = [name for name in imports if isinstance(name, str)] if isinstance(imports, list) else []
    return [posixpath.normpath(posixpath.join(posixpath.dirname(path), name)) for name in names]


def _chain(files: Files, patterns: list[str]) -> list[str]:
    """Files and what they import, breadth first as containerd loads them, and each only once."""
    loaded: dict[str, str] = {}
    pending = files.find(patterns)
    while pending:
        path = pending.pop(0)
        if files.system.resolve(path) not in loaded:
            loaded[files.system.resolve(path)] = path
            data = files.toml(path)
            names = data.get("imports", [])
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                files.problems.append(unreadable(path, "imports is not a list of paths"))
            pending += files.find(imports_of(path, data))
    return list(loaded.values())


def _cri(files: Files, choice: detect.Choice) -> _Merged:
    layout, merged = choice.layout, _Merged()
    if layout.name == "containerd" and files.find([layout.config]):
        merged.version = _check_root(files, layout)
    for path in _chain(files, [layout.config, *layout.inputs]):
        before = merged.default
        merged.add(path, layout.name, files.toml(path))
        if "$" in (merged.default or ""):  # MicroK8s fills it in, and the generated file came first
            merged.default = before
        if not _is_generated(files, layout, path):
            merged.sources.append(Source(path, layout.name, choice.service))
    if layout.distribution in layouts.FINDS_RUNTIMES and layout.generated:
        _add_rancher_inputs(files, choice, merged)
    return merged


def _is_generated(files: Files, layout: Layout, path: str) -> bool:
    if layout.distribution == "k0s" and path == layout.config:
        return "k0s_managed=true" in files.text(path)
    return layout.generated and (path == layout.config or path.startswith("/run/"))


def _check_root(files: Files, layout: Layout) -> int | None:
    root = files.toml(layout.config)
    version = root.get("version", 1)
    known = isinstance(version, int) and version in schema.CONTAINERD
    if not known or detect.cri_is_disabled(root):
        files.problems.append(
            Problem(
                "runtime-unsupported",
                "containerd's config disables the CRI plugin, which the kubelet needs."
                if known
                else "containerd's config has a version other than 1 to 4.",
                [layout.config],
                f"Correct {layout.config}, or leave this node out.",
            )
        )
    return version if isinstance(version, int) else None


def _add_rancher_inputs(files: Files, choice: detect.Choice, merged: _Merged) -> None:
    """The inputs win over the generated file, which follows them at the next start."""
    command = units.read_command(files, choice.service)
    imported = (files.toml(source.path) for source in merged.sources)
    named = {schema.section_of("containerd", data, merged.version).default(data) for data in imported}
    for path in detect.settings_files(files, choice.layout):
        name = schema.yaml_value(files.text(path), "default-runtime")
        merged.default = name or merged.default
        named.add(name)
        merged.sources.append(Source(path, "rancher", choice.service))
    given = command.values("--default-runtime")
    if given:  # it wins over those files, so only a flag that we can edit explains it
        merged.default, named = given[-1], set()
    for path in (*units.unit_files(files, choice.service, local_only=True), *command.environment_files):
        names = schema.flag_values(files.text(path), "default-runtime")
        if names:
            named.update(names)
            merged.sources.append(Source(path, "flags", choice.service))
    for path in files.find(choice.layout.templates):
        lines = schema.template_lines(files.text(path))
        for handler, binary in schema.template_handlers(lines).items():
            merged.binaries[handler[-1]] = (binary, path)
        named.update(str(line.value) for line in lines if line.path and line.path[-1] == "default_runtime_name")
        merged.sources.append(Source(path, "template", choice.service))
    merged.default_unexplained = merged.default not in (None, "runc", *named)


def _docker(files: Files) -> _Merged:
    merged = _Merged()
    for path in files.find([layouts.DOCKER.config]):
        merged.add(path, "docker", files.json(path))
        merged.sources.append(Source(path, "docker", "docker"))
    for path in (*units.unit_files(files, "docker", local_only=True), *files.find(["/etc/default/docker"])):
        added = schema.flag_values(files.text(path), "add-runtime")
        defaults = schema.flag_values(files.text(path), "default-runtime")
        for name, _equals, binary in (value.partition("=") for value in added):
            merged.binaries[name] = (binary, path)
        merged.default = defaults[-1] if defaults else merged.default
        if added or defaults:
            merged.sources.append(Source(path, "flags", "docker"))
    return merged
