# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""state=absent: the files without the host toolkit."""

from __future__ import annotations

import copy
from dataclasses import dataclass

from ...module_utils._host.runtime import schema
from ...module_utils._host.runtime.model import owner_of
from ...module_utils._host.runtime.reader import imports_of
from ...module_utils._host.runtime.schema import Section
from . import entries, lines
from .documents import STRUCTURED, Data, drop, leaves, parse, put, render
from .plan import Refusal, Setup, Texts


def plan_reset(setup: Setup, default_handler: str | None = None, earlier_defaults: tuple[str, ...] = ()) -> Texts:
    wanted: Texts = {}
    for kind in STRUCTURED:
        wanted |= _Chain.of(setup, kind).reset(default_handler, earlier_defaults)
    for source in setup.sources:
        if source.kind in lines.KINDS:
            wanted[source.path] = lines.reset(source, setup.text(source.path), setup.owners(source.service))
        elif source.kind not in STRUCTURED:
            wanted[source.path] = None
    return wanted


def check_default_explained(setup: Setup) -> None:
    """Refuse a default of the host toolkit's that no edit of ours would take away."""
    runtime = setup.runtime
    name, service = runtime["default_handler"], runtime["service"]
    if runtime["default_unexplained"] and setup.owners(service).is_host(name):
        raise Refusal(
            "runtime-unsupported",
            f"The default runtime of {service} is {name}, and no file that we can edit sets it.",
            [f"Read: {', '.join(runtime['config_files']) or 'no file'}"],
            f"Take default-runtime out of the script, unit or URL that gives it to {service}. If pods need it, write "
            f"`default-runtime: {name}` on a line of its own in a config file that the unit's ExecStart names, or in "
            f"/etc/rancher/{runtime['distribution']}/config.yaml. Then restart {service}.",
        )


@dataclass(frozen=True)
class _Chain:
    """The files of one daemon, in merge order."""

    setup: Setup
    kind: str
    files: dict[str, Data]

    @classmethod
    def of(cls, setup: Setup, kind: str) -> _Chain:
        return cls(setup, kind, {path: parse(kind, setup.text(path)) for path in setup.paths(kind)})

    def handlers(self) -> dict[str, Data]:
        merged: dict[str, Data] = {}
        for data in self.files.values():
            for name, handler in schema.section_of(self.kind, data).handlers(data).items():
                for key, value in leaves(handler):
                    put(merged.setdefault(name, {}), key, value)
        return merged

    def reset(self, named: str | None, earlier: tuple[str, ...]) -> Texts:
        wanted: Texts = {}
        owners = self.setup.owners("docker" if self.kind == "docker" else self.setup.runtime["service"])
        for path, old in self.files.items():
            doomed = entries.host_entries(self.kind, old, owners)
            if not doomed:
                continue
            new = copy.deepcopy(old)
            for key in doomed:
                drop(new, key)
            if self.kind == "docker" and new.get("runtimes") == {}:
                del new["runtimes"]
            reset = [section for section in entries.sections(self.kind, old) if section.default_path in doomed]
            if self._can_go(path, new, bool(reset), named):
                wanted[path] = None
                continue
            for section in reset:
                if self.kind == "containerd":
                    self._set_default(section, old, new, named or self._earlier_default(earlier))
                elif self.kind == "cri-o" and named:
                    put(new, section.default_path, named)
            wanted[path] = render(self.kind, path, self.setup.text(path), new)
        return wanted

    def _can_go(self, path: str, rest: Data, had_default: bool, named: str | None) -> bool:
        """Whether this is a drop-in with nothing else to say, which no other file needs."""
        runtime = self.setup.runtime
        if self.kind == "docker" or path == runtime["config_path"] or runtime["distribution"] == "microk8s":
            return False
        if any(key != ("version",) for key, _value in leaves(rest)) or (had_default and named):
            return False
        if any(path in imports_of(other, data) for other, data in self.files.items()):
            return False  # containerd doesn't start if a file that it imports by name is missing
        if not had_default or self.kind != "containerd" or runtime["distribution"] != "generic":
            return True
        # The default may have been all that told containerd to use systemd's cgroups.
        return schema.uses_systemd_cgroup(self.handlers().get(self._earlier_default(()))) == runtime["systemd_cgroup"]

    def _earlier_default(self, from_backups: tuple[str, ...]) -> str:
        """nvidia-ctk overwrites the default without a trace, so this goes by what is left."""
        section = schema.CONTAINERD[2]  # handlers look alike in all versions
        usable = [
            name
            for name, handler in self.handlers().items()
            if name in entries.ORDINARY or not (owner_of(section.binary(handler)) or schema.is_nvidia_name(name))
        ]
        overridden = [schema.section_of(self.kind, data).default(data) for data in reversed(self.files.values())]
        return next((name for name in (*overridden, *from_backups, *entries.ORDINARY) if name in usable), "runc")

    def _set_default(self, section: Section, old: Data, new: Data, name: str) -> None:
        handlers = self.handlers()
        before = section.handlers(old).get(section.default(old) or "") or handlers.get(section.default(old) or "")
        if name not in handlers and name != "runc":
            raise Refusal(
                "runtime-default-unusable",
                f"containerd has no handler {name}.",
                [f"Its handlers: {', '.join(handlers) or 'none'}"],
                "Define that handler, or name another in host_driver_purge_default_handler.",
            )
        after = handlers.get(name) or entries.ordinary_copy(section, before or {})
        if owner_of(section.binary(after)):
            if name not in entries.ORDINARY:
                raise Refusal("runtime-default-unusable", f"The handler {name} is NVIDIA's.", [], "Name another.")
            after = entries.ordinary_copy(section, after)
        if before and schema.uses_systemd_cgroup(before) != schema.uses_systemd_cgroup(after):
            value = str(schema.uses_systemd_cgroup(before)).lower()
            raise Refusal(
                "runtime-cgroup-mismatch",
                f"The handler {name} has another cgroup driver than the present default, so pods would fail under it.",
                [f"The handler {section.default(old)} has SystemdCgroup = {value}; {name} does not."],
                f"Set SystemdCgroup = {value} in the options of {name}. It takes effect once {name} is the default.",
            )
        put(new, section.default_path, name)
        # In containerd 1, the last file with CRI settings replaces all earlier ones, so each must be whole.
        if name not in section.handlers(new):
            put(new, section.handler_path(name), after)
