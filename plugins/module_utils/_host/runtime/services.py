# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Restarts the daemons, and asks them what they really run with."""

from __future__ import annotations

import time

from ..system import HostError, System
from . import cri
from .cri import Running
from .model import HOST, Runtime, owner_of
from .schema import is_nvidia_name

_POLL_SECONDS = 0.25


def has_systemd(system: System) -> bool:
    """False in a chroot or an image, where no daemon runs."""
    return system.live and system.is_dir("/run/systemd/system")


def running(system: System, runtime: Runtime) -> Running:
    found = cri.status(system.path(runtime.socket or ""))
    return _docker(system) if runtime.name == "docker" else found


def _docker(system: System) -> Running:
    template = "{{.DefaultRuntime}} {{(index .Runtimes .DefaultRuntime).Path}}"
    name, _space, binary = system.check(["docker", "info", "--format", template], timeout=20).strip().partition(" ")
    return Running(name, binary or None)


def uses_host_toolkit(found: Running) -> bool | None:
    """None if the daemon doesn't tell."""
    if not found.default:
        return None
    return owner_of(found.binary) == HOST if found.binary else is_nvidia_name(found.default)


def restart(system: System, runtime: Runtime, services: list[str], reload_units: bool, timeout: float) -> None:
    if reload_units:
        system.check(["systemctl", "daemon-reload"], timeout)
    for service in sorted(services, key=lambda name: name == "docker"):  # Docker needs containerd
        # A Docker beside the kubelet that someone has stopped stays stopped.
        if service == runtime.service or _is_wanted(system, service):
            system.run(["systemctl", "reset-failed", service])
            system.check(["systemctl", "restart", service], timeout)


def _is_wanted(system: System, service: str) -> bool:
    return system.run(["systemctl", "is-active", service]).stdout.strip() in ("active", "activating", "failed")


def prove(system: System, runtime: Runtime, toolkit_is_default: bool | None, timeout: float) -> None:
    """Wait until the CRI is ready, and check its default. Ready alone proves little: it is so without a binary."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            found = running(system, runtime)
            break
        except HostError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_POLL_SECONDS)
    if toolkit_is_default is not None and uses_host_toolkit(found) not in (None, toolkit_is_default):
        raise HostError(f"After its restart, the default handler of {runtime.service} is still {found.default}")
    # A distribution has its own PATH, so only a full path can be checked there.
    if found.binary and ("/" in found.binary or runtime.distribution == "generic"):
        system.check([found.binary, "--version"], timeout=20)
