# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Ansible's usual output, without the tasks of this collection: they tell their own progress."""

from __future__ import annotations

DOCUMENTATION = r"""
name: progress
type: stdout
short_description: Show a run of this collection as a few lines for each node
version_added: 1.0.0
description:
  - Leaves out the names and results of this collection's tasks. What remains is a line for each step as it starts, the
    reports, failures, warnings and diffs.
  - Your own tasks, such as hooks, look as usual. With C(-v) everything does.
  - The C(make) targets use it. Otherwise set C(ANSIBLE_STDOUT_CALLBACK=gpuops.nvidia.progress).
author: gpuops.nvidia contributors (!UNKNOWN)
extends_documentation_fragment:
  - ansible.builtin.default_callback
  - ansible.builtin.result_format_callback
"""

import os
import time
from typing import Any

from ansible import constants
from ansible.plugins.callback.default import CallbackModule as Default

from ..plugin_utils.ansible.progress import QUIET_SECONDS, stamped, step_of

_ROOT = os.path.realpath(os.path.join(__file__, "../../.."))
_OWN_FOLDERS = tuple(os.path.join(_ROOT, name, "") for name in ("roles", "playbooks"))


class CallbackModule(Default):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "gpuops.nvidia.progress"

    def __init__(self) -> None:
        super().__init__()
        self._only_ours, self._answers, self._since = True, 0, time.monotonic()

    def _is_ours(self, play_or_task: Any) -> bool:
        return not self._display.verbosity and os.path.realpath(play_or_task.get_path()).startswith(_OWN_FOLDERS)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._play = play
        if not self._is_ours(play):
            self._only_ours = False
            super().v2_playbook_on_play_start(play)

    def v2_playbook_on_no_hosts_matched(self) -> None:
        if not self._is_ours(self._play):
            super().v2_playbook_on_no_hosts_matched()

    def v2_playbook_on_no_hosts_remaining(self) -> None:
        if not self._is_ours(self._play):
            super().v2_playbook_on_no_hosts_remaining()

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self._answers, self._since = 0, time.monotonic()
        if not self._is_ours(task):
            super().v2_playbook_on_task_start(task, is_conditional)

    def v2_playbook_on_include(self, included_file: Any) -> None:
        if not self._is_ours(included_file._task):
            super().v2_playbook_on_include(included_file)

    def v2_runner_on_ok(self, result: Any) -> None:
        if not self._is_ours(result.task):
            super().v2_runner_on_ok(result)
            return
        self._handle_warnings(result.result)
        self._answers += 1
        if result.task.action == "ansible.builtin.debug":
            self._display.display(f"{result.host.name}: {result.result.get('msg', '')}")
        elif self._answers > 1 and time.monotonic() - self._since >= QUIET_SECONDS:
            self._since = time.monotonic()
            self._display.display(stamped(step_of(f"{self._answers} hosts so far", result.task.get_name())))

    def v2_runner_on_skipped(self, result: Any) -> None:
        if not self._is_ours(result.task):
            super().v2_runner_on_skipped(result)

    def v2_runner_item_on_ok(self, result: Any) -> None:
        if not self._is_ours(result.task):
            super().v2_runner_item_on_ok(result)

    def v2_runner_item_on_skipped(self, result: Any) -> None:
        if not self._is_ours(result.task):
            super().v2_runner_item_on_skipped(result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        # ansible-core 2.19 would print the error of a task with no_log.
        if self._is_ours(result.task) or "censored" in result.result:
            self._show_failure(result)
        else:
            super().v2_runner_on_failed(result, ignore_errors)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if not self._is_ours(result.task):
            super().v2_runner_on_unreachable(result)
        else:
            self._show_failure(result)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        if not self._only_ours:
            super().v2_playbook_on_stats(stats)
            return
        counts = {"changed": stats.changed, "failed": stats.failures, "unreachable": stats.dark}
        hosts = {word: [host for host, count in by_host.items() if count] for word, by_host in counts.items()}
        said = [f"{len(names)} {word}" for word, names in hosts.items() if names]
        self._display.display(stamped(f"ended; hosts: {', '.join(said) or 'none changed'}"))

    def _show_failure(self, result: Any) -> None:
        """The report, before or after it, has the evidence and the next command."""
        found = result.result
        self._handle_warnings(found)
        cause = "\n".join(str(found[key]).strip() for key in ("msg", "module_stderr", "censored") if found.get(key))
        step = "" if "reports" in found else f"{step_of(result.host.name, result.task.get_name())}: FAILED: "
        self._display.display(stamped(step + cause), color=constants.COLOR_ERROR)
