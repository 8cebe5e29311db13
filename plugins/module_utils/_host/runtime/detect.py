# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finds the runtime that the kubelet uses. A node may have several, and the leftovers of others."""

from __future__ import annotations

import dataclasses
import posixpath
from dataclasses import dataclass

from . import layouts
from .files import Files
from .layouts import Layout
from .model import Problem
from .schema import dig, flag_values, yaml_value
from .units import Command, read_command, unit_files

_KUBELET_FLAGS = ("/var/lib/kubelet/kubeadm-flags.env", "/etc/kubernetes/kubelet.env", "/etc/default/kubelet")
_KUBELET_CONFIGS = (
    "/var/lib/kubelet/config.yaml",
    "/etc/kubernetes/kubelet-config.yaml",
    "/var/lib/kubelet/instance-config.yaml",
)
_KUBESPRAY = ("/etc/kubernetes/kubelet.env", "/etc/kubernetes/kubeadm-images.yaml")
_TOOLS = ("kubespray", "ansible", "puppet", "chef", "salt")


@dataclass(frozen=True)
class Choice:
    """A layout with this node's own paths filled in."""

    layout: Layout
    service: str


def _flag(files: Files, paths: list[str], name: str) -> str | None:
    values = [value for path in paths for value in flag_values(files.text(path), name) if "$" not in value]
    return values[-1] if values else None


def setting(files: Files, paths: list[str], key: str) -> str | None:
    return next(filter(None, (yaml_value(files.text(path), key) for path in reversed(paths))), None)


def _enabled(files: Files, services: tuple[str, ...]) -> str | None:
    wanted = files.system.listdir("/etc/systemd/system/multi-user.target.wants")
    return next((service for service in services if f"{service}.service" in wanted), None)


def choose(files: Files) -> Choice | None:
    for layout in layouts.DISTRIBUTIONS:
        service = _enabled(files, layout.services)
        if service:
            return _distribution(files, layout, service)
    if not _enabled(files, ("kubelet",)):
        for layout in layouts.DISTRIBUTIONS:
            service = next((name for name in layout.services if unit_files(files, name)), layout.services[0])
            choice = _distribution(files, layout, service)
            if choice and choice.layout.generated and files.find([choice.layout.config]):
                return choice
    return _generic(files)


def _distribution(files: Files, layout: Layout, service: str) -> Choice | None:
    command = read_command(files, service)
    if layout.settings:
        layout = dataclasses.replace(layout, settings=_settings_path(layout, command))
    settings = settings_files(files, layout)

    def option(name: str, *short: str) -> str | None:
        return "".join(command.values(f"--{name}", *short)[-1:]) or setting(files, settings, name)

    endpoint = option("container-runtime-endpoint") or option("cri-socket")
    if layout.distribution == "microk8s":
        endpoint = _microk8s_endpoint(files)
    if option("docker") == "true" or "--docker" in command.words:
        endpoint = "/run/k3s/cri-dockerd/cri-dockerd.sock"
    if endpoint and _socket(endpoint) != layout.socket:
        external = _by_endpoint(files, endpoint)
        if external is None:
            return None
        return Choice(dataclasses.replace(external.layout, distribution=layout.distribution), external.service)
    data = option("data-dir", "-d") or _variable(layout, command, "DATA_DIR") or layout.data
    templates = tuple(path.format(data=data) for path in layout.templates)
    return Choice(dataclasses.replace(layout, config=layout.config.format(data=data), templates=templates), service)


def _variable(layout: Layout, command: Command, name: str) -> str | None:
    return command.environment.get(f"{layout.distribution.upper()}_{name}")


def _settings_path(layout: Layout, command: Command) -> str | None:
    """The config file of k3s or RKE2; None for a URL. Unlike elsewhere, the variable wins, and then the first flag."""
    named = _variable(layout, command, "CONFIG_FILE") or next(iter(command.values("--config", "-c")), None)
    if not named:
        return layout.settings
    return None if "://" in named else posixpath.normpath(posixpath.join(command.folder, named))


def settings_files(files: Files, layout: Layout) -> list[str]:
    """The distribution's config file and its drop-ins, of which the later ones win."""
    if not layout.settings:
        return []
    drop_ins = [path for path in files.find([f"{layout.settings}.d/*"]) if path.lower().endswith((".yaml", ".yml"))]
    return [*files.find([layout.settings]), *drop_ins]


def _microk8s_endpoint(files: Files) -> str | None:
    arguments = " " + files.text("/var/snap/microk8s/current/args/kubelet").replace("\n", "\n ")
    return next((value for value in flag_values(arguments, "container-runtime-endpoint") if "$" not in value), None)


def _socket(endpoint: str) -> str:
    path = endpoint.split("://")[-1]
    return path[len("/var") :] if path.startswith("/var/run/") else path


def _kubelet_files(files: Files) -> tuple[list[str], list[str]]:
    """Those with its flags, and its configs."""
    flags = [*unit_files(files, "kubelet"), *files.find(_KUBELET_FLAGS)]
    return flags, files.find([*_KUBELET_CONFIGS, *filter(None, [_flag(files, flags, "config")])])


def kubelet_cgroup_driver(files: Files) -> str | None:
    flags, configs = _kubelet_files(files)
    return _flag(files, flags, "cgroup-driver") or setting(files, configs, "cgroupDriver")


def _generic(files: Files) -> Choice | None:
    flags, configs = _kubelet_files(files)
    endpoint = _flag(files, flags, "container-runtime-endpoint") or setting(files, configs, "containerRuntimeEndpoint")
    if endpoint:
        return _by_endpoint(files, endpoint)
    if configs or flags:
        return _containerd(files, layouts.CONTAINERD.socket)  # the kubelet's own default
    # No kubelet yet: the runtime that could serve one.
    containerd = _containerd(files, layouts.CONTAINERD.socket)
    if files.find([containerd.layout.config]) and not cri_is_disabled(files.toml(containerd.layout.config)):
        return containerd
    return Choice(layouts.CRIO, "crio") if files.find([layouts.CRIO.config, *layouts.CRIO.inputs]) else None


def cri_is_disabled(config: object) -> bool:
    disabled = dig(config, ("disabled_plugins",))
    return isinstance(disabled, list) and ("cri" in disabled or "io.containerd.grpc.v1.cri" in disabled)


def _by_endpoint(files: Files, endpoint: str) -> Choice | None:
    socket = _socket(endpoint)
    for word, layout in (("crio", layouts.CRIO), ("docker", layouts.DOCKER)):
        if word in socket.rpartition("/")[2]:
            return Choice(dataclasses.replace(layout, socket=socket), layout.services[0])
    choice = _containerd(files, socket)
    address = dig(files.toml(choice.layout.config), ("grpc", "address")) or layouts.CONTAINERD.socket
    if files.system.resolve(socket) == files.system.resolve(_socket(str(address))):
        return choice
    files.problems.append(
        Problem(
            "runtime-unsupported",
            "The kubelet uses a container runtime whose settings cannot be found.",
            [f"The kubelet's endpoint is {endpoint}.", f"containerd.service listens on {address}."],
            "Use containerd, CRI-O or Docker under their usual service names, or leave this node out.",
        )
    )
    return None


def _containerd(files: Files, socket: str) -> Choice:
    usual = layouts.CONTAINERD
    config = _flag(files, unit_files(files, "containerd"), "config") or usual.config
    env = {"CONTAINERD_CONFIG": config} if config != usual.config else {}
    if socket != usual.socket:
        env["CONTAINERD_SOCKET"] = socket
    return Choice(dataclasses.replace(usual, socket=socket, config=config, toolkit_env=env), "containerd")


def managed_by(files: Files, paths: list[str]) -> str | None:
    """The tool that will write these files again."""
    if files.find(_KUBESPRAY):
        return "kubespray"
    lines = (line.lower() for path in paths for line in files.text(path).splitlines()[:10])
    notes = [line for line in lines if line.lstrip().startswith("#") and ("managed" in line or "generated" in line)]
    return next((tool for tool in _TOOLS if any(tool in note for note in notes)), None)
