# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The user's variables, held against the roles' argument specs."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ansible.module_utils.common.validation import check_type_int
from ansible.module_utils.common.yaml import yaml_load

_ROLES = Path(__file__).parents[3] / "roles"
_SIMILAR = 0.72
# What the bool filter knows. Modules know more, such as "y", which the filter would take for a no.
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "1", "0")

_CLUSTER = ("kubeconfig", "context", "helm_binary")
_OF_THE_OPERATOR = (
    *_CLUSTER,
    *("driver_owner", "driver_groups", "upgrade_groups", "on_failure"),
    *("lease_timeout", "report_dir", "node_name", "expected_resources"),
)
# Ignored, one of these could send a run to another cluster, or lose its skip list.
_REPLACED = {
    **{f"gpu_operator_{name}": f"gpu_{name}" for name in _OF_THE_OPERATOR},
    **{f"device_plugin_{name}": f"gpu_{name}" for name in _CLUSTER},
    "gpu_operator_pace": "gpu_max_unavailable, gpu_skip_nodes and the like",
    "gpu_operator_consent": "gpu_waive and the gpu_allow_ variables",
}

Options = dict[str, dict[str, Any]]


def role_options() -> dict[str, Options]:
    """Each role's variables, from all its entry points."""
    roles: dict[str, Options] = {}
    for path in sorted(_ROLES.glob("*/meta/argument_specs.yml")):
        entries = yaml_load(path.read_bytes())["argument_specs"]
        options = roles[path.parents[1].name] = {}
        for entry in entries.values():
            options |= {name: option for name, option in entry.get("options", {}).items() if name not in options}
    return roles


def misspellings(given: Iterable[str], known: Collection[str], roles: Iterable[str]) -> dict[str, str]:
    """Each name that is nearly one of ours, and that one. A name like none of ours is taken for the user's own."""
    prefixes = sorted(f"{role}_" for role in roles)
    found = {}
    for name in sorted(set(given).difference(known)):
        prefix = next((prefix for prefix in prefixes if name.lower().startswith(prefix)), None)
        if prefix and not name.endswith("_result"):  # AWX passes an earlier job's stats on as variables
            # Without the prefix, which would make any two names alike.
            endings = [other.removeprefix(prefix) for other in known if other.startswith(prefix)]
            for ending in difflib.get_close_matches(name.lower().removeprefix(prefix), endings, 1, _SIMILAR):
                found[name] = prefix + ending
    return found


def unread_settings(given: Collection[str]) -> list[str]:
    """A complaint for each variable that looks like a setting of a role, and is the role `gpu`'s under another name."""
    return [f"The variable {name} has no effect. Use {other}." for name, other in _REPLACED.items() if name in given]


def is_checkable(option: Mapping[str, Any]) -> bool:
    """Switches, numbers and choices. They hold no secret, so a message may quote them."""
    return option.get("type") in ("bool", "int") or ("choices" in option and option.get("type") != "list")


def complaint(name: str, value: Any, option: Mapping[str, Any]) -> str | None:
    if value is None and option.get("default") is None:
        return None
    if "choices" in option:
        fits, wanted = value in list(option["choices"]), f"one of {', '.join(map(str, option['choices']))}"
    elif option["type"] == "bool":
        fits, wanted = str(value).lower() in _BOOLEANS, "true or false"
    else:
        fits, wanted = _is_whole(value), "a whole number"
    return None if fits else f"{name} is {'empty' if value in ('', None) else repr(value)}. Give {wanted}, or unset it."


def _is_whole(value: Any) -> bool:
    try:
        check_type_int(value)
    except (TypeError, ValueError, ArithmeticError):
        return False
    return not isinstance(value, bool)
