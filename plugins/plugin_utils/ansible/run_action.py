# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The engine's steps as tasks take them: the base of gpu_run and gpu_operator_migrate."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..checks.rollout_kinds import ROLLOUT_FAILED
from ..checks.run_kinds import HOOK_INVALID, NODE_FAILED
from ..engine.host_turn import HostTurn
from ..engine.operation import Operation
from ..engine.planner import CheckedPlan, make_plan
from ..engine.rounds import Progress, Rounds, failure, open_run
from ..engine.settings import Settings
from ..engine.tools import Tools
from ..engine.turn import NodeTurn, Terms
from ..kube.api import Api
from ..kube.errors import ClusterError
from ..model.facts import Facts
from ..model.finding import Finding
from ..model.hosts import Host
from ..reports import Report
from .cluster_action import ClusterAction
from .hooks import read_hooks
from .in_turn import run_module
from .progress import announce
from .publish import GO_AHEAD, publish
from .scopes import plain

_EACH_HOST_ALONE = ("free", "host_pinned")  # the strategies that ignore run_once

Result = dict[str, Any]


class Changed:
    """In the run's store once a step has changed something, or has begun a node's turn."""


class RunAction(ClusterAction):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        result = super().run(tmp, task_vars)
        if result.get("changed") and not self.check_mode:
            self.this_run.save(Changed, Changed())
        return result

    @property
    def host(self) -> str:
        return str(self.task_vars["inventory_hostname"])

    def require_linear(self) -> None:
        if self._task.get_play().strategy.endswith(_EACH_HOST_ALONE):
            raise ClusterError("In this play every host would plan for itself. Give the play `strategy: linear`.")

    def plan(
        self, kind: type[Operation], options: Mapping[str, Any], read: Callable[[], tuple[Settings, list[Host]]]
    ) -> tuple[Result, bool]:
        """Plans and reports. Also says whether the run goes ahead."""
        go = False
        try:
            settings, hosts = read()
            hooks, refusals = self._hooks(options)
            settings = replace(
                settings, hooks=hooks, choices=replace(settings.choices, forks=self.task_vars.get("ansible_forks"))
            )
            checked, go = self._checked_plan(lambda: kind(options), settings, hosts, options["wait"], refusals)
        except ClusterError as error:
            message = self.explain(error)
            found = failure(ROLLOUT_FAILED, None, message, ROLLOUT_FAILED.fix)
            result = publish(self, Report(kind.PLAN_NAME or kind.NAME, [found]), options["report_dir"])
            return {**result, "msg": message}, False
        finally:
            if not go:
                self.this_run.release_lease(self.connect)
        result, plan = (
            publish(self, checked.report(go), settings.report_dir, ends=not go, shown=() if go else None),
            checked.plan,
        )
        if go:
            open_run(self.this_run, checked, settings)
        elif plan.has_work and not checked.refused:
            self.say("Nothing was changed, since gpu_window is closed." if checked.outside_window else GO_AHEAD)
        diff = {"diff": list(plan.diff)} if self._task.diff and plan.diff else {}
        return {**result, **diff, "changed": plan.has_work and self.check_mode}, go

    def _hooks(self, options: Mapping[str, Any]) -> tuple[dict[str, list[str]], list[Finding]]:
        if "hooks" in options or not self.scopes.own.get("gpu_hooks"):
            return read_hooks(self, options.get("hooks", {}), self.task_vars["playbook_dir"])
        fix = "Put its tasks between the phases of your playbook, and unset gpu_hooks there."
        return {}, [HOOK_INVALID(None, "A module can't run the task files of gpu_hooks.", fix=fix)]

    def _checked_plan(
        self,
        operation: Callable[[], Operation],
        settings: Settings,
        hosts: list[Host],
        wait: int,
        refusals: list[Finding],
    ) -> tuple[CheckedPlan, bool]:
        """A run goes ahead only with a plan that was made under the lease."""

        def plan(api: Api) -> CheckedPlan:
            tools = Tools(api, settings, self.this_run.folder, announce)
            return make_plan(operation(), tools, hosts, self.inventory, [*self.input_findings(), *refusals])

        if settings.confirmed and not self.check_mode:
            checked = plan(self.connect_to_change() if self.this_run.has_lease else self.start_run(wait))
            return checked, not (checked.refused or checked.outside_window)
        checked = plan(self.connect())
        if self.check_mode or settings.confirmed is False or not checked.may_go_unasked:
            return checked, False
        checked = plan(self.start_run(wait))
        return checked, checked.may_go_unasked

    def rounds(self) -> Rounds:
        return Rounds(self.this_run, self.tools_of_run(), self.explain)

    def end(self) -> Result:
        tools = self.tools_of_run()
        report, changed = Rounds(self.this_run, tools, self.explain).end()
        broke_off = any(found.id in (ROLLOUT_FAILED.id, NODE_FAILED.id) for found in report.findings)
        keep = changed or broke_off or self.this_run.find(Changed) is not None
        planned = set(self.this_run.load(Progress).checked.findings)
        self.this_run.clear()
        return {**publish(self, report, tools.settings.report_dir, keep=keep, shown=planned), "changed": changed}

    def turn(self) -> NodeTurn:
        return NodeTurn(self.this_run, self.tools_of_run(), self.host)

    def try_first(self, turn: NodeTurn) -> None:
        """Tries the node while it serves, and takes its host over from earlier runs."""
        turn.try_first()
        token = self.this_run.load(Terms).token if turn.work.tasks.on_host else ""
        self.this_run.save(HostTurn, HostTurn(token), self.host)
        if token:
            self.run_module("host_turn", previous=turn.work.plan.host.facts.turn, turn=token)

    def take_out(self, turn: NodeTurn, hosts_left: list[str]) -> Result:
        if not turn.may_go_on(hosts_left):
            return {"goes_on": False}
        self.this_run.save(Changed, Changed())
        found = turn.take_out()
        if found is None:
            return {"goes_on": False}
        settings = {
            **turn.work.tasks.variables,
            "boot_id": found.get("boot_id", ""),
            "allow_host_processes": self.this_run.load(Terms).settings.choices.allow_host_processes,
        }
        self.note_turn(out=True, settings=settings)
        return {"goes_on": True, **found}

    def put_back(self, turn: NodeTurn, facts: Facts) -> bool:
        changed = turn.put_back(facts, self._read_host)
        self.note_turn(out=False)
        return changed

    def _read_host(self) -> Facts:
        result = run_module(self, "nvidia_driver_facts", {}, self.task_vars)
        return Facts.parse(plain(result["ansible_facts"]["nvidia_driver"]))

    def end_turn(self) -> None:
        """A step of this run that is still on its way to the host is refused from here on."""
        if token := self.this_run.load(HostTurn, self.host).token:
            self.run_module("host_turn", previous=token, turn=f"{token}-ended")
        self.this_run.save(HostTurn, HostTurn(), self.host)

    def note_turn(self, **changes: Any) -> None:
        self.this_run.save(HostTurn, replace(self.this_run.load(HostTurn, self.host), **changes), self.host)

    def run_module(self, name: str, **arguments: Any) -> bool:
        return bool(run_module(self, name, arguments, self.task_vars).get("changed"))
