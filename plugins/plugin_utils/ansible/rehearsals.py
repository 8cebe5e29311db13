# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a change would do on the task's host, and what stands against it. The roles' variables are its options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .subtasks import Result, Subtasks


def rehearse_purge(host: Subtasks, components: Any) -> Result:
    found = host.module(
        "nvidia_driver_purge",
        operation="rehearse",
        components=components,
        **_settings(host, "allow_removal", "release_holds"),
    )
    runtime: Result = {"changes": [], "problems": []}
    if found["reset_runtime"]:
        runtime = host.module(
            "container_runtime", check_mode=True, state="absent", **_settings(host, "default_handler")
        )
    return {
        "components": components,
        **{name: found[name] for name in ("packages", "runfile", "left_alone")},
        "config_changes": runtime["changes"],
        "problems": [*found["problems"], *runtime["problems"]],
    }


def rehearse_restore(host: Subtasks) -> Result:
    found = host.module("nvidia_driver_snapshot", operation="rehearse_restore", **_settings(host, "allow_removal"))
    return {
        "components": found.get("components", []),
        "kernel": found.get("kernel"),
        **{name: found[name] for name in ("exists", "packages", "problems")},
    }


def rehearse_repair(host: Subtasks, version: str | None, install_as: str | None = None) -> Result:
    found = host.module(
        "nvidia_driver_repair",
        operation="rehearse",
        version=version,
        install_as=install_as,
        **_settings(host, "allow_removal", "release_holds"),
    )
    return {"needed": found["reboot_required"], **{name: found[name] for name in ("install", "remove", "problems")}}


def rehearse_patch(host: Subtasks, request: Mapping[str, Any]) -> Result:
    found = host.module("nvidia_host_patch", operation="rehearse", **request, **_settings(host, "allow_removal"))
    return {name: found[name] for name in ("patch", "unfinished", "problems")}


def rehearse_toolkit(host: Subtasks) -> Result:
    version = host.variables.get("device_plugin_toolkit_version")
    toolkit = host.module("nvidia_container_toolkit", check_mode=True, version=version)
    runtime = host.module("container_runtime", check_mode=True, state="default")
    return {
        "toolkit_needed": toolkit["needed"],
        "toolkit_offered": toolkit["offered"],
        "problems": [*toolkit["problems"], *runtime["problems"]],
    }


def _settings(host: Subtasks, *names: str) -> dict[str, Any]:
    return {name: host.variables.get(f"host_driver_purge_{name}") for name in names}
