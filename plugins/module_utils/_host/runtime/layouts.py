# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Where each runtime and Kubernetes distribution keeps its settings. {data} is the distribution's data folder."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    name: str
    distribution: str
    socket: str
    services: tuple[str, ...]  # the enabled one counts; else the first
    config: str  # what the runtime reads
    generated: bool = False  # `config` is written anew at each start, so it is never edited
    inputs: tuple[str, ...] = ()  # TOML that is merged, in this order
    templates: tuple[str, ...] = ()  # Go templates
    settings: str | None = None  # the distribution's own YAML
    data: str = ""
    toolkit_env: dict[str, str] = field(default_factory=dict)


def _rancher(distribution: str, services: tuple[str, ...]) -> Layout:
    folder = "{data}/agent/etc/containerd"
    socket = "/run/k3s/containerd/containerd.sock"
    return Layout(
        "containerd",
        distribution,
        socket,
        services,
        f"{folder}/config.toml",
        generated=True,
        templates=(f"{folder}/config-v3.toml.tmpl", f"{folder}/config.toml.tmpl"),
        settings=f"/etc/rancher/{distribution}/config.yaml",
        data=f"/var/lib/rancher/{distribution}",
        toolkit_env={"CONTAINERD_SOCKET": socket},
    )


_MICROK8S = "/var/snap/microk8s/current/args"
_MICROK8S_SOCKET = "/var/snap/microk8s/common/run/containerd.sock"

CONTAINERD = Layout(
    "containerd", "generic", "/run/containerd/containerd.sock", ("containerd",), "/etc/containerd/config.toml"
)
CRIO = Layout(
    "cri-o", "generic", "/run/crio/crio.sock", ("crio",), "/etc/crio/crio.conf", inputs=("/etc/crio/crio.conf.d/*",)
)
DOCKER = Layout("docker", "generic", "/run/cri-dockerd.sock", ("docker",), "/etc/docker/daemon.json")
DISTRIBUTIONS = (
    _rancher("rke2", ("rke2-agent", "rke2-server")),
    _rancher("k3s", ("k3s-agent", "k3s")),
    Layout(
        "containerd",
        "microk8s",
        _MICROK8S_SOCKET,
        ("snap.microk8s.daemon-containerd",),
        f"{_MICROK8S}/containerd.toml",
        generated=True,
        inputs=(f"{_MICROK8S}/containerd-template.toml",),
        toolkit_env={
            "CONTAINERD_CONFIG": f"{_MICROK8S}/containerd-template.toml",
            "CONTAINERD_SOCKET": _MICROK8S_SOCKET,
            "RUNTIME_CONFIG_SOURCE": f"file={_MICROK8S}/containerd.toml",
        },
    ),
    Layout(
        "containerd",
        "k0s",
        "/run/k0s/containerd.sock",
        ("k0sworker", "k0scontroller"),
        "/etc/k0s/containerd.toml",
        generated=True,
        inputs=("/etc/k0s/containerd.d/*.toml",),
        toolkit_env={
            "CONTAINERD_CONFIG": "/etc/k0s/containerd.d/nvidia.toml",
            "CONTAINERD_SOCKET": "/run/k0s/containerd.sock",
        },
    ),
)

# What the operator leaves on a node, and k3s and RKE2 would take for the toolkit at their next start.
OPERATOR_RUNTIMES = tuple(f"/usr/local/nvidia/toolkit/nvidia-container-runtime{end}" for end in ("", ".cdi"))
FINDS_RUNTIMES = ("k3s", "rke2")

CDI_SPECS = tuple(f"{top}/cdi/*.{end}" for top in ("/etc", "/var/run", "/run") for end in ("yaml", "json"))
OCI_HOOKS = tuple(f"{top}/containers/oci/hooks.d/*.json" for top in ("/usr/share", "/etc", "/run"))
