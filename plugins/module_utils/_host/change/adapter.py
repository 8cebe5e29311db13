# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the modules that change packages share: their options, and how an outcome is reported."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Callable

from ..redaction import redact
from ..system import HostError, System
from ..turn import own_turn
from .problems import Refused
from .removal import Options

COMPONENTS = {"type": "list", "elements": "str", "choices": ["driver", "toolkit"], "default": ["driver", "toolkit"]}
SHARED_ARGUMENTS = {
    "allow_removal": {"type": "list", "elements": "str", "default": []},
    "lock_timeout": {"type": "int", "default": 600},
    "boot_id": {"type": "str"},
}


def respond(module: Any, operation: Callable[[Any, System, Options], dict[str, Any]]) -> None:
    try:
        with own_turn(system := System(module)):
            result = operation(module, system, _options(module.params))
    except (HostError, OSError) as error:
        failure: dict[str, Any] = {"go_back": True} if isinstance(error, HostError) and error.go_back else {}
        if isinstance(error, Refused):
            failure["problems"] = redact([asdict(problem) for problem in error.problems])
        module.fail_json(msg=str(error), **failure)
    if "problems" in result:
        result["problems"] = redact([asdict(problem) for problem in result["problems"]])
    warning = result.pop("warning", None)
    if warning:
        module.warn(warning)
    module.exit_json(**result)


def _options(parameters: dict[str, Any]) -> Options:
    components = parameters.get("components", ["driver"])
    if not components:
        raise HostError("components is empty. Name driver, toolkit or both.")
    patterns = [name for name in parameters["allow_removal"] if set(name) & set("*?[^$")]
    if patterns:
        raise HostError(f"allow_removal takes exact package names, not patterns: {', '.join(patterns)}")
    return Options(
        components=tuple(components),
        allow_removal=tuple(name.strip() for name in parameters["allow_removal"]),
        release_holds=bool(parameters.get("release_holds")),
        lock_timeout=parameters["lock_timeout"],
        install_as=parameters.get("install_as") or "",
    )
