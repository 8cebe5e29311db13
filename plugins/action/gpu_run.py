# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The engine's steps, as the tasks of the role `gpu` call them."""

from __future__ import annotations

import uuid
from typing import Any

from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.publish import GO_AHEAD, publish
from ..plugin_utils.checks.rollout_kinds import ROLLOUT_FAILED
from ..plugin_utils.engine.admission import Answer, admit
from ..plugin_utils.engine.operation import Tasks
from ..plugin_utils.engine.planner import CheckedPlan, make_plan
from ..plugin_utils.engine.queue import Queue
from ..plugin_utils.engine.rounds import Rounds, failure, open_run
from ..plugin_utils.engine.settings import Settings
from ..plugin_utils.engine.tools import Tools
from ..plugin_utils.engine.turn import NodeTurn, note_failure
from ..plugin_utils.kube.api import Api
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.model.facts import Facts
from ..plugin_utils.model.hosts import Host
from ..plugin_utils.operations import OPERATIONS
from ..plugin_utils.reports import Report

_EACH_HOST_ALONE = ("free", "host_pinned")  # the strategies that ignore run_once


class ActionModule(ClusterAction):
    MODULE = "gpu_run"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        self.options, self.host = options, self.task_vars["inventory_hostname"]
        if options["state"] in ("started", "planned") and self._task.get_play().strategy.endswith(_EACH_HOST_ALONE):
            raise ClusterError("In this play every host would plan for itself. Give the play `strategy: linear`.")
        if self.check_mode and options["state"] != "planned":
            return {}
        steps = {
            "started": self._start,
            "planned": self._plan,
            "begun": lambda: self._queued(*self._rounds().begin()),
            "admitted": self._admit,
            "tried": self._try,
            "drained": self._take_out,
            "still-drained": self._keep_drained,
            "in-service": lambda: {"changed": self._turn().put_back(Facts.parse(options["facts"]))},
            "failed": self._fail,
            "continued": lambda: self._queued(*self._rounds().go_on()),
            "ended": self._end,
        }
        return steps[options["state"]]()

    def _start(self) -> dict[str, Any]:
        self.start_run(self.options["wait"])
        return {}

    def _plan(self) -> dict[str, Any]:
        self.this_run.clear()
        operation, go = OPERATIONS[self.options["operation"]], False
        try:
            settings = Settings.from_options(self.options)
            checked, go = self._checked_plan(settings)
        except ClusterError as error:
            message = self.explain(error)
            found = failure(ROLLOUT_FAILED, None, message, ROLLOUT_FAILED.fix)
            result = publish(self, Report(operation.PLAN_NAME or operation.NAME, [found]), self.options["report_dir"])
            return {**result, "msg": message}
        finally:
            if not go:
                self.this_run.release_lease(self.connect)
        result, plan = publish(self, checked.report(go), settings.report_dir, ends=not go), checked.plan
        if go:
            open_run(self.this_run, checked, settings)
        elif plan.has_work and not checked.refused:
            self.say(GO_AHEAD)
        return {
            **result,
            **({"diff": list(plan.diff)} if self._task.diff and plan.diff else {}),
            "changed": plan.has_work and self.check_mode,
            "ansible_facts": {"_gpu_run": {"go": go, "token": uuid.uuid4().hex}, "_gpu_round": _round(Queue())},
        }

    def _checked_plan(self, settings: Settings) -> tuple[CheckedPlan, bool]:
        """The plan, and whether the run goes ahead. It does so only with a plan that was made under the lease."""
        hosts = [Host.parse(host) for host in self.options["hosts"]]

        def plan(api: Api) -> CheckedPlan:
            operation = OPERATIONS[self.options["operation"]](self.options)
            return make_plan(
                operation,
                Tools(api, settings, self.this_run.folder, self.say),
                hosts,
                self.inventory,
                self.input_findings(),
            )

        if settings.confirmed and not self.check_mode:
            checked = plan(self.connect_to_change())
            return checked, not checked.refused
        checked = plan(self.connect())
        if self.check_mode or not checked.may_go_unasked:
            return checked, False
        checked = plan(self.start_run(self.options["wait"]))
        return checked, checked.may_go_unasked

    def _rounds(self) -> Rounds:
        return Rounds(self.this_run, self.tools_of_run(), self.explain)

    def _queued(self, queue: Queue, changed: bool) -> dict[str, Any]:
        return {"changed": changed, "ansible_facts": {"_gpu_round": _round(queue)}}

    def _end(self) -> dict[str, Any]:
        tools = self.tools_of_run()
        report, changed = Rounds(self.this_run, tools, self.explain).end()
        self.this_run.clear()
        return {**publish(self, report, tools.settings.report_dir), "changed": changed}

    def _turn(self) -> NodeTurn:
        return NodeTurn(self.this_run, self.tools_of_run(), self.host)

    def _admit(self) -> dict[str, Any]:
        answer = admit(self.this_run, self.host, self.task_vars["ansible_play_batch"], self.options["in_order"])
        return {"admitted": answer is Answer.START, "ask_again": answer is Answer.ASK_AGAIN}

    def _try(self) -> dict[str, Any]:
        turn = self._turn()
        turn.try_first()
        return _steps(turn.work.tasks)

    def _take_out(self) -> dict[str, Any]:
        turn = self._turn()
        if not turn.may_go_on(self.task_vars["ansible_play_batch"]):
            return {"goes_on": False}
        return {"goes_on": True, **turn.take_out()}

    def _keep_drained(self) -> dict[str, Any]:
        self._turn().keep_drained()
        return {}

    def _fail(self) -> dict[str, Any]:
        note_failure(self.this_run, self.host, self.options["cause"])
        back = self._turn().after_failure(self.options["may_go_back"])
        return _steps(back.tasks) if back else {}


def _round(queue: Queue) -> dict[str, Any]:
    batches = queue.batches()
    return {"hosts": list(batches), "batches": batches}


def _steps(tasks: Tasks) -> dict[str, Any]:
    files = {"serving": tasks.serving, "drained": tasks.drained, "returned": tasks.returned}
    return {"work": {**tasks.variables, **files, "on_host": any(files.values())}}
