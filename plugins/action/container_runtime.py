# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Connects the runtime's planner on the controller with its steps on the node."""

from __future__ import annotations

import base64
import json
import sys
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..plugin_utils.ansible.in_turn import in_turn

try:
    from ..plugin_utils.runtime.task import Options, converge
except ModuleNotFoundError as error:
    if error.name != "tomlkit":
        raise
    HAS_TOMLKIT = False
else:
    HAS_TOMLKIT = True

_ARGUMENTS = {
    "state": {"type": "str", "required": True, "choices": ["absent", "restored", "present", "default"]},
    "default_handler": {"type": "str"},
    "saved": {"type": "raw"},  # checked below, since Ansible's own message would quote it
    "saved_dir": {"type": "str"},
    "restart": {"type": "bool", "default": True},
    "timeout": {"type": "int", "default": 180},
}


class ActionModule(ActionBase):
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        if not HAS_TOMLKIT:
            raise AnsibleActionFail(
                f"The controller lacks the Python package tomlkit. Run: {sys.executable} -m pip install tomlkit"
            )
        _checked, arguments = self.validate_argument_spec(_ARGUMENTS)
        try:
            options = Options(**{name: arguments.get(name) for name in _ARGUMENTS})
        except ValueError as error:
            raise AnsibleActionFail(str(error)) from None
        with in_turn(self, task_vars, disrupts=True):
            try:
                result = converge(options, lambda request: self._step(request, task_vars), self._task.check_mode)
            finally:
                self._remove_tmp_path(self._connection._shell.tmpdir)
        if self._task.diff:
            result["diff"] = [{"prepared": change["diff"]} for change in result["changes"]]
        return result

    def _step(self, request: dict[str, Any], task_vars: dict[str, Any] | None) -> dict[str, Any]:
        # At -vvv a connection prints what a module returns, and here that is files with registry passwords.
        context = self._connection._play_context
        before, context.no_log = context.no_log, True
        try:
            result = self._execute_module(
                module_name="gpuops.nvidia.container_runtime_step",
                module_args={"request": base64.b64encode(json.dumps(request).encode()).decode()},
                task_vars=task_vars,
            )
        finally:
            context.no_log = before
        if "reply" not in result:  # its stdout may be half a reply, so it is left out
            raise AnsibleActionFail(f"{result.get('msg', 'No reply.')} {result.get('module_stderr', '')}".strip())
        return result["reply"]
