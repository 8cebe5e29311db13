# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What is known of a node's container runtime. Nothing here holds a file's text, so nothing holds a secret."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, field

HOST = "host"
OPERATOR = "operator"


def owner_of(binary: object) -> str | None:
    """Who supplies an NVIDIA runtime or hook, or None for any other program."""
    if not isinstance(binary, str):
        return None
    folder, name = posixpath.split(binary)
    if not name.startswith(("nvidia-container-", "nvidia-ctk", "nvidia-cdi-hook")):
        return None
    # The operator's installDir can be moved, but its last folder is always this one.
    return OPERATOR if posixpath.basename(folder) == "toolkit" else HOST


@dataclass(frozen=True)
class Problem:
    id: str
    summary: str
    evidence: list[str]
    fix: str


@dataclass(frozen=True)
class Handler:
    name: str
    binary: str
    binary_exists: bool
    owner: str
    file: str


@dataclass(frozen=True)
class CdiSpec:
    path: str
    kind: str
    missing_paths: list[str]
    owner: str


@dataclass(frozen=True)
class Hook:
    path: str
    binary: str
    binary_exists: bool
    owner: str


@dataclass(frozen=True)
class Docker:
    default: str
    handlers: list[Handler]


@dataclass(frozen=True)
class ToolkitConfig:
    """What decides in the host toolkit's config.toml whether a container gets its GPUs."""

    path: str
    error: str | None = None  # why it can't be parsed
    mode: str = "auto"
    no_cgroups: bool = False
    accepts_mounts: bool = False
    container_ldconfig: str | None = None  # one without the @ that means the host's, unless a feature allows it
    dead_paths: list[str] = field(default_factory=list)  # the settings that lead nowhere


@dataclass(frozen=True)
class Source:
    """A file that decides the runtime's settings. `kind` says how it is written."""

    path: str
    kind: str  # containerd, cri-o, docker, flags, rancher, template, cdi or hook
    service: str | None = None  # what reads it at its start


@dataclass(frozen=True)
class Runtime:
    name: str | None = None
    distribution: str = "generic"
    socket: str | None = None
    service: str | None = None
    config_path: str | None = None
    config_version: int | None = None
    settings_path: str | None = None
    default_handler: str | None = None
    default_unexplained: bool = False
    handlers: list[Handler] = field(default_factory=list)
    default_is_nvidia: bool = False
    cdi_specs: list[CdiSpec] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    docker: Docker | None = None
    managed_by: str | None = None
    systemd_cgroup: bool | None = None
    enable_cdi: bool | None = None  # None: no file says, and containerd has it on from 2.0
    config_files: list[str] = field(default_factory=list)
    toolkit_env: dict[str, str] = field(default_factory=dict)
    restricts_envvar: bool = False
    toolkit_config: ToolkitConfig | None = None
    cgroup_drivers: dict[str, str] = field(default_factory=dict)  # of containerd's default handler and NVIDIA's
    kubelet_cgroup_driver: str | None = None
    problems: list[Problem] = field(default_factory=list)


def unreadable(path: str, reason: str) -> Problem:
    return Problem(
        "runtime-config-unreadable",
        f"{path} cannot be read, so the container runtime's settings are unknown.",
        [f"{path}: {reason}"],
        f"Correct {path}. The runtime may not survive its next restart as it is.",
    )
