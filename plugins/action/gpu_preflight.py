# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Checks a playbook's hosts and variables. It loads no Kubernetes client, since `prepare` needs none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.vars import load_extra_vars

from ..plugin_utils.ansible.variables import (
    Options,
    complaint,
    is_checkable,
    misspellings,
    role_options,
    unread_settings,
)

_ARGUMENTS = {
    "hosts": {"type": "list", "elements": "str", "required": True},
    "allow_empty": {"type": "bool", "default": False},
}


class ActionModule(ActionBase):
    _requires_connection = False
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        arguments = self.validate_argument_spec(_ARGUMENTS)[1]
        roles = role_options()
        options = {name: option for role in roles.values() for name, option in role.items()}
        scopes = [variables["hostvars"][host] for host in arguments["hosts"]]

        names = {name for scope in (variables, *scopes) for name in scope}
        for name, nearest in misspellings(names, options, roles).items():
            self._display.warning(f"The variable {name} has no effect in gpuops.nvidia. Is it {nearest}?")

        problems = {problem for scope in (variables, *scopes) for problem in self._complaints(scope, options)}
        problems.update(unread_settings(names))
        if any("gpu_hosts" in scope for scope in scopes) and "gpu_hosts" not in load_extra_vars(self._loader):
            problems.add("gpu_hosts is set in the inventory, where a play can't see it. Give it with -e.")
        elif variables.get("gpu_hosts", "unset") in ("", None):
            problems.add("gpu_hosts is empty. Give a host pattern, or unset it for the group gpu_nodes.")
        elif not scopes and not arguments["allow_empty"]:
            problems.add(self._no_hosts(variables))
        return {"failed": True, "msg": " ".join(sorted(problems))} if problems else {"changed": False}

    def _complaints(self, scope: Mapping[str, Any], options: Options) -> Iterator[str]:
        for name in options.keys() & set(scope):
            if is_checkable(options[name]):
                try:
                    problem = complaint(name, self._templar.template(scope[name]), options[name])
                except AnsibleError:
                    continue  # it may rest on a fact that a later task sets
                if problem:
                    yield problem

    def _no_hosts(self, variables: Mapping[str, Any]) -> str:
        pattern = self._templar.template(variables.get("gpu_hosts", "gpu_nodes"))
        within = f" within --limit {variables['ansible_limit']}" if variables.get("ansible_limit") else ""
        sources = ", ".join(variables.get("ansible_inventory_sources") or ()) or "none given"
        return (
            f"No host matches {pattern}{within} (inventory: {sources}). "
            "Put the GPU hosts in the group gpu_nodes, or name them with -e gpu_hosts=PATTERN."
        )
