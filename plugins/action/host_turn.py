# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs a host module. meta/runtime.yml sends those here that are steps of a turn."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import normal

from ..plugin_utils.ansible.in_turn import in_turn
from ..plugin_utils.kube.collector import without_collector

_HARMLESS = ("verify", "save", "discard", "rehearse", "rehearse_restore", "download", "confirm")  # operations


class ActionModule(normal.ActionModule):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        harmless = self._task.action.endswith(("_facts", "host_turn")) or self._task.args.get("operation") in _HARMLESS
        # To pack a module, Ansible parses each of its files.
        with in_turn(self, task_vars, disrupts=not harmless), without_collector():
            return super().run(tmp, task_vars)
