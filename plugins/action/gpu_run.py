# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The engine's steps, as the tasks of the role `gpu` call them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from ..plugin_utils.ansible.options import Sources
from ..plugin_utils.ansible.progress import announce
from ..plugin_utils.ansible.run_action import Result, RunAction
from ..plugin_utils.engine.admission import Answer, admit
from ..plugin_utils.engine.host_turn import HostTurn
from ..plugin_utils.engine.operation import Tasks
from ..plugin_utils.engine.queue import Queue
from ..plugin_utils.engine.settings import Settings
from ..plugin_utils.engine.turn import NodeTurn, Terms, note_failure
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.model.facts import Facts
from ..plugin_utils.operations import OPERATIONS

_PLUGINS_PROOF: Sources = {
    ("proof", "test_image"): ("device_plugin_test_image",),
    ("proof", "pull_secrets"): ("device_plugin_pull_secrets",),
    ("proof", "timeout"): ("device_plugin_timeout",),
    ("proof", "resource_timeout"): ("device_plugin_timeout",),
}


class ActionModule(RunAction):
    MODULE = "gpu_run"

    def reads_variables(self, given: Mapping[str, Any]) -> bool:
        return given.get("state") in ("started", "planned")

    def variables_for(self, spec: Mapping[str, Any], given: Mapping[str, Any]) -> Sources:
        operation = OPERATIONS.get(given.get("operation", ""))
        sources = super().variables_for(spec, given)
        if operation is None:
            return {option: found for option, found in sources.items() if option[0] == "cluster" or option[1] == "wait"}
        if ("", "confirm") in sources:
            sources["", "confirm"] = (operation.CONFIRMED_BY,)
        if operation.SETTINGS == "plugin":
            sources |= _PLUGINS_PROOF
        unused = {"operator", "plugin"} - {operation.SETTINGS}
        return {option: found for option, found in sources.items() if option[0] not in unused}

    def while_at_work(self, given: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
        """Of the many hosts that wait in the queue, none has anything to tell."""
        return contextlib.nullcontext() if given["state"] == "admitted" else super().while_at_work(given)

    def execute(self, options: dict[str, Any]) -> Result:
        self.options = options
        if self.reads_variables(options):
            self.require_linear()
        if self.check_mode and options["state"] != "planned":
            return {}
        steps: dict[str, Callable[[], Result | None]] = {
            "started": self._start,
            "planned": self._plan,
            "begun": lambda: _queued(*self.rounds().begin()),
            "admitted": self._admit,
            "tried": self._try,
            "drained": lambda: self.take_out(self.turn(), self.task_vars["ansible_play_batch"]),
            "still-drained": lambda: self.turn().keep_drained(),
            "runtime-proven": lambda: self.turn().prove_runtime(),
            "in-service": lambda: {"changed": self.put_back(self.turn(), Facts.parse(options["facts"]))},
            "hook-ran": lambda: self.turn().note_return(),
            "over": self.end_turn,
            "failed": self._fail,
            "continued": lambda: _queued(*self.rounds().go_on()),
            "ended": self.end,
        }
        return steps[options["state"]]() or {}

    def _start(self) -> None:
        self.start_run(self.options["wait"])

    def _plan(self) -> Result:
        self.this_run.clear()
        options = self.options
        result, go = self.plan(
            OPERATIONS[options["operation"]],
            options,
            lambda: (Settings.from_options(options), self.hosts(options["hosts"], compared=True)),
        )
        return {**result, "ansible_facts": {"_gpu_run": {"go": go}, "_gpu_round": _round(Queue())}}

    def _admit(self) -> Result:
        answer = admit(self.this_run, self.host, self.task_vars["ansible_play_batch"], self.options["in_order"])
        return {"admitted": answer is Answer.START, "ask_again": answer is Answer.ASK_AGAIN}

    def _try(self) -> Result:
        turn = self.turn()
        if not turn.start(self.task_vars["ansible_play_batch"]):
            self.this_run.save(HostTurn, HostTurn(), self.host)
            return {**_steps(Tasks()), "goes_on": False, "hooks": {}}
        self.try_first(turn)
        return {**_steps(turn.work.tasks), "goes_on": True, **self._for_hooks(turn)}

    def _for_hooks(self, turn: NodeTurn) -> Result:
        return {
            "hooks": dict(turn.hooks),
            "turn": {"node": turn.work.name, "operation": self.this_run.load(Terms).playbook},
        }

    def _fail(self) -> Result:
        node, error = note_failure(self.this_run, self.host, self.options["cause"])
        terms = self.this_run.load(Terms)
        hook = {
            "hooks": dict(terms.settings.hooks),
            "turn": {"node": node, "operation": terms.playbook, "error": error},
        }
        try:
            turn = self.turn()
            back, released = turn.after_failure(self.options["may_go_back"], self.options["go_back"]), turn.was_released
        except ClusterError as trouble:  # the user's hook must hear of this most of all
            announce(f"{node}: {self.explain(trouble)}")
            back, released = None, False
        return {**hook, "released": released, **(_steps(back.tasks) if back else {})}


def _queued(queue: Queue, changed: bool) -> Result:
    return {"changed": changed, "ansible_facts": {"_gpu_round": _round(queue)}}


def _round(queue: Queue) -> Result:
    batches = queue.batches()
    return {"hosts": list(batches), "batches": batches}


def _steps(tasks: Tasks) -> Result:
    return {"work": {**tasks.variables, "serving": tasks.serving, "drained": tasks.drained, "returned": tasks.returned}}
