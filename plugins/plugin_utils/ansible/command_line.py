# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The user's ansible-playbook command, for reports. It has only the options that say what a run does, and no secret."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.module_utils.common.yaml import yaml_load
from ansible.parsing.splitter import parse_kv
from yaml import YAMLError

from ...module_utils._host.redaction import HIDDEN
from .scopes import plain
from .variables import known_variables

# Of our variables that hold text, those that are known to be harmless. A new one stays hidden until it is added.
_HARMLESS = re.compile(
    r"(gpu|device_plugin)_(\w+_)?(version|namespace|context|kubeconfig|hosts|skip_nodes|upgrade_groups|report_dir"
    r"|max_unavailable(_per_domain)?|topology_key|window|stop_after|wait_for_jobs|waive)"
)
_NAME = re.compile(r"[A-Za-z_]\w*")


@dataclass(frozen=True)
class CommandLine:
    playbooks: tuple[str, ...] = ()
    inventories: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()  # the limit, the tags and the mode, as words
    variables: tuple[str, ...] = ()  # each as it is written after -e

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> CommandLine:
        """From Ansible's parsed arguments."""
        inventories = arguments.get("inventory") or ()
        scope = ["--limit", arguments["subset"]] if arguments.get("subset") else []
        for name in ("tags", "skip_tags"):
            if (tags := sorted(arguments.get(name) or ())) not in ([], ["all"]):
                scope += [f"--{name.replace('_', '-')}", ",".join(tags)]
        scope += [f"--{name}" for name in ("check", "diff") if arguments.get(name)]
        return cls(
            playbooks=tuple(arguments.get("args") or ()),
            inventories=() if list(inventories) == constants.DEFAULT_HOST_LIST else tuple(map(_as_typed, inventories)),
            scope=tuple(scope),
            variables=tuple(word for given in arguments.get("extra_vars") or () for word in _variables(plain(given))),
        )

    @classmethod
    def of_this_run(cls) -> CommandLine:
        """Empty under the ad hoc `ansible`, which runs no playbook."""
        return cls() if "module_name" in context.CLIARGS else cls.parse(context.CLIARGS)

    def for_playbook(self, name: str, plan_only: bool) -> CommandLine:
        """Another of our playbooks, on the same inventory and cluster. It never inherits a confirmation."""
        kept = [word for word in self.variables if not word.partition("=")[0].endswith("_confirm")]
        variables = (*kept, *["gpu_confirm=false"] * plan_only)
        return replace(self, playbooks=(f"gpuops.nvidia.{name}",), variables=variables)

    def __str__(self) -> str:
        if not self.playbooks:
            return ""
        inventories = (f"-i {shlex.quote(source)}" for source in self.inventories)
        variables = (f"-e {word if word.endswith(HIDDEN) else shlex.quote(word)}" for word in self.variables)
        return " ".join(
            ["ansible-playbook", *inventories, *map(shlex.quote, (*self.playbooks, *self.scope)), *variables]
        )


def _as_typed(path: str) -> str:
    """Ansible has made it absolute."""
    return path.removeprefix(f"{os.getcwd()}/")


def _variables(given: str) -> Iterator[str]:
    """One -e argument, as one word for each variable. A file is named, and not read."""
    if given.startswith("@"):
        yield f"@{_as_typed(given[1:])}"
        return
    try:
        variables = dict(yaml_load(given) if given.startswith(("{", "[")) else parse_kv(given))
    except (AnsibleError, YAMLError, TypeError, ValueError):  # a tag such as !vault
        yield HIDDEN
        return
    for name, value in variables.items():
        named = _NAME.fullmatch(str(name)) and name != "_raw_params"
        yield f"{name}={_shown(name, value)}" if named else HIDDEN


def _shown(name: str, value: Any) -> str:
    option = known_variables().get(name, {})
    harmless = option.get("type") in ("bool", "int") or "choices" in option or (option and _HARMLESS.fullmatch(name))
    entries = value if isinstance(value, list) else [value]
    if not harmless or any(isinstance(entry, (dict, list)) for entry in entries):
        return HIDDEN
    text = ",".join(
        str(entry).lower() if isinstance(entry, bool) else str(entry) for entry in entries if entry is not None
    )
    return f'"{text}"' if re.search(r"\s", text) else text  # Ansible splits NAME=VALUE at spaces
