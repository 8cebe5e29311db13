# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Modules that run within the task of an action. As a task of its own, each would cost the controller a process."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleActionFail, AnsibleError
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import action_loader

from .scopes import Scope

Result = dict[str, Any]


class Subtasks:
    """They have the task's host, connection and `become`, and the guards of the host's turn."""

    def __init__(self, action: ActionBase, task_vars: dict[str, Any]) -> None:
        self._action, self._task_vars = action, task_vars
        self.variables = Scope(task_vars, action._templar, {})
        self.warnings: list[Any] = []

    def module(self, name: str, check_mode: bool = False, **arguments: Any) -> Result:
        """One of ours. An argument that is None or an empty text has its default, and a failure is raised."""
        given = {key: value for key, value in arguments.items() if value not in (None, "")}
        handler = name if name == "container_runtime" else "host_turn"
        result = self._run(f"gpuops.nvidia.{handler}", f"gpuops.nvidia.{name}", given, check_mode)
        self.warnings += result.get("warnings", ())
        if result.get("failed"):
            raise AnsibleActionFail(f"{result.get('msg', '')} {result.get('module_stderr', '')}".strip())
        return result

    def wait_for_host(self, timeout: int) -> None:
        """Whether it came back shows at the next module."""
        connection, name = self._action._connection, "ansible.builtin.wait_for_connection"
        become = connection.become
        connection.set_become_plugin(None)  # or a wrong password would be tried until the time is up
        try:
            with contextlib.suppress(AnsibleError):
                self._run(name, name, {"timeout": timeout}, check_mode=False)
        finally:
            connection.set_become_plugin(become)

    def _run(self, handler: str, name: str, arguments: Mapping[str, Any], check_mode: bool) -> Result:
        outer = self._action
        task = copy.copy(outer._task)  # its own `copy` would take every block above it along
        task.action, task.args, task.diff = name, dict(arguments), False
        task.check_mode = check_mode or outer._task.check_mode
        inner = action_loader.get(
            handler, task, outer._connection, outer._play_context, outer._loader, outer._templar, None
        )
        try:
            return dict(inner.run(task_vars=self._task_vars))
        finally:
            inner.cleanup()
