# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Checks a playbook's hosts and variables. It loads no Kubernetes client, since `prepare` needs none."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.vars import load_extra_vars

from ..plugin_utils.ansible.in_turn import role_settings
from ..plugin_utils.ansible.scopes import Scopes
from ..plugin_utils.ansible.variables import inspect

_ARGUMENTS = {
    "hosts": {"type": "list", "elements": "str", "required": True},
    "allow_empty": {"type": "bool", "default": False},
    "strict": {"type": "bool", "default": False},
    "follow_turn": {"type": "bool", "default": False},
}
_MISSPELT = "setting-misspelt"
_DEFAULT_INVENTORY = "/etc/ansible/hosts"
_INVENTORY_FILES = ("[!.]*.yml", "[!.]*.yaml", "hosts")


class ActionModule(ActionBase):
    _requires_connection = False
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        arguments = self.validate_argument_spec(_ARGUMENTS)[1]
        hosts = arguments["hosts"]
        if arguments["follow_turn"] and (turn := role_settings(self, variables["inventory_hostname"])):
            return {"changed": False, "turn": turn}  # the run's plan has checked the input
        scopes = Scopes(self, variables)
        problems, misspelt = inspect([scopes.own, *map(scopes.of, hosts)])
        strict = arguments["strict"] and _MISSPELT not in str(self._templar.template(variables.get("gpu_waive")))
        for found in misspelt:
            if found.harmful and strict:
                problems.append(f"{found} If it is your own, add {_MISSPELT} to gpu_waive.")
            else:
                self._display.warning(str(found))
        if arguments["follow_turn"] and not problems and variables["inventory_hostname"] in scopes.skip_nodes:
            problems.append(f"{variables['inventory_hostname']} is in gpu_skip_nodes, so it stays as it is.")
        problems += _unread_inventories(variables)
        in_inventory = any("gpu_hosts" in variables["hostvars"][host] for host in hosts)
        if in_inventory and "gpu_hosts" not in load_extra_vars(self._loader):
            problems.append("gpu_hosts is set in the inventory, where a play can't see it. Give it with -e.")
        elif variables.get("gpu_hosts", "unset") in ("", None):
            problems.append("gpu_hosts is empty. Give a host pattern, or unset it for the group gpu_nodes.")
        elif not hosts and not (arguments["allow_empty"] and "gpu_hosts" not in variables):
            problems.append(self._no_hosts(variables))
        return {"failed": True, "msg": " ".join(problems)} if problems else {"changed": False, "turn": {}}

    def _no_hosts(self, variables: Mapping[str, Any]) -> str:
        pattern = self._templar.template(variables.get("gpu_hosts", "gpu_nodes"))
        within = f" within --limit {variables['ansible_limit']}" if variables.get("ansible_limit") else ""
        sources = ", ".join(variables.get("ansible_inventory_sources") or ()) or "none given"
        return (
            f"No host matches {pattern}{within} (inventory: {sources}). "
            "Put the GPU hosts in the group gpu_nodes, or name them with -e gpu_hosts=PATTERN."
        )


def _unread_inventories(variables: Mapping[str, Any]) -> Iterator[str]:
    """Ansible only warns of them, and goes on without their hosts, skip lists and consents."""
    manager = getattr(variables["hostvars"], "_inventory", None)
    read = getattr(getattr(manager, "_inventory", None), "processed_sources", None)  # it has no public name
    sources = [source for source in variables.get("ansible_inventory_sources") or () if "," not in source]
    # Not in a folder's subfolders, where Kubespray and others keep files of other kinds.
    files = [str(path) for source in sources for kind in _INVENTORY_FILES for path in Path(source).glob(kind)]
    for source in (*sources, *files):
        if not os.path.exists(source):
            yield from [f"The inventory {source} does not exist."] * (source != _DEFAULT_INVENTORY)
        elif os.path.isfile(source) and read is not None and source not in read:
            yield f"The inventory {source} could not be read: see above."
