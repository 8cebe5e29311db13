# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A migration, phase by phase, in our playbook or in the user's."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ansible.errors import AnsibleActionFail

from ..plugin_utils.ansible.in_turn import run_action
from ..plugin_utils.ansible.progress import announce
from ..plugin_utils.ansible.run_action import Result, RunAction
from ..plugin_utils.engine.admission import admit_now
from ..plugin_utils.engine.host_turn import HostTurn, OwnRun
from ..plugin_utils.engine.queue import Queue, State
from ..plugin_utils.engine.rounds import Progress
from ..plugin_utils.engine.settings import Settings
from ..plugin_utils.engine.turn import NodeTurn, Terms, note_failure
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.model.facts import Facts
from ..plugin_utils.model.hosts import Host
from ..plugin_utils.operations.migrate.operation import Migrate
from ..plugin_utils.operations.migrate.phases import Phases
from ..plugin_utils.operations.migrate.work import MigrateNode

_OF_A_NODE = ("", "saved", "drained", "cleaned", "handed-over", "done")
_REHEARSAL = "host_driver_purge_rehearsal"


class ActionModule(RunAction):
    MODULE = "gpu_operator_migrate"

    def reads_variables(self, given: Mapping[str, Any]) -> bool:
        return given.get("phase") == "begun" and self._is_first

    @property
    def _is_first(self) -> bool:
        """The cluster's steps are done once, with `run_once` or without."""
        return self.host == next(iter(self.task_vars["ansible_play_batch"]), self.host)

    def execute(self, options: dict[str, Any]) -> Result:
        phase = options["phase"]
        if phase not in _OF_A_NODE:
            self.require_linear()
            if not self._is_first:
                return {}
        elif self._task.delegate_to:
            raise ClusterError("A node's phase works on its own host, so it takes no `delegate_to`.")
        if phase == "begun":
            return self._begin(options)
        own = self.this_run.find(OwnRun)
        if own:
            self._check_step(own)
        if own and not own.goes:
            if phase == "finished":
                self.this_run.clear()
                if own.failure:
                    raise ClusterError(f"The migration has failed, and its report is above. {own.failure}")
            return {"in_turn": False}
        if phase == "finished":
            return self._finish()
        return self._advance(phase, own)

    def _check_step(self, own: OwnRun) -> None:
        if own.refused:
            raise ClusterError("The migration's plan was refused, so no step follows it.")
        if late := [name for name, value in self.given.items() if name != "phase" and own.options.get(name) != value]:
            raise ClusterError(f"The settings are fixed by `phase: begun`. Give {', '.join(late)} there.")
        if self.check_mode and own.goes:
            raise ClusterError("The migration has begun, so this step can't run in check mode.")

    def _begin(self, options: dict[str, Any]) -> Result:
        if self.this_run.find(Terms):
            raise ClusterError("A run has begun already. Give this play no `serial`, and end with `phase: finished`.")
        self.this_run.clear()
        own = OwnRun(self.given)
        self.this_run.save(OwnRun, own)

        def read() -> tuple[Settings, list[Host]]:
            settings = Settings.from_options({**options, "on_failure": "stop"})
            settings = replace(settings, choices=replace(settings.choices, keeps_order=True))
            hosts = (self._read(name, settings) for name in self.task_vars["ansible_play_hosts_all"])
            return settings, self.hosts(hosts, compared=True)

        result, go = self.plan(Migrate, options, read)
        if go:
            queue, result["changed"] = self.rounds().begin()
            if self.this_run.load(Progress).errors:
                result, go = self.end(), False
            own = replace(own, due=frozenset(entry.host for entry in queue.entries))
        self.this_run.save(OwnRun, replace(own, goes=go, refused=bool(result.get("failed"))))
        return result

    def _read(self, name: str, settings: Settings) -> dict[str, Any]:
        if name in settings.choices.skip_nodes or name not in self.task_vars["ansible_play_hosts"]:
            return {"name": name, "error": "It has failed earlier in the play."}
        scope = self.scopes.of(name)
        facts, rehearsal = scope["ansible_facts"].get("nvidia_driver"), scope.get(_REHEARSAL)
        if not (facts and rehearsal):
            raise ClusterError(
                f"{name} has no {_REHEARSAL if facts else 'facts'}. Before `phase: begun`, run nvidia_driver_facts and "
                "the role host_driver_purge with `tasks_from: rehearse` on every host of the play, without `serial`."
            )
        return {"name": name, "facts": facts, "rehearsal": rehearsal}

    def _finish(self) -> Result:
        self.this_run.load(OwnRun)
        for entry in self.rounds().go_on()[0].entries:  # nodes without a host driver, which are only proven
            if admit_now(self.this_run, entry.host, self.inventory):
                try:
                    NodeTurn(self.this_run, self.tools_of_run(), entry.host).put_back(Facts())
                except ClusterError as error:
                    note_failure(self.this_run, entry.host, self.explain(error))
        return self.end()

    def _advance(self, phase: str, own: OwnRun | None) -> Result:
        """Takes the node of the task's host to the phase, unless it is there already or has no turn."""
        if own is None:
            state: HostTurn | None = self.this_run.load(HostTurn, self.host)
        else:
            state = self.this_run.find(HostTurn, self.host) if self.host in own.due else HostTurn()
        if state and not state.token:
            return {"in_turn": False}
        reached, goal = _OF_A_NODE.index(state.phase if state else ""), _OF_A_NODE.index(phase)
        if goal > max(reached + 1, _OF_A_NODE.index("drained")):
            raise ClusterError(f"`phase: {phase}` follows `phase: {_OF_A_NODE[goal - 1]}`, which {self.host} lacks.")
        if state is None and not (
            admit_now(self.this_run, self.host, self._hosts_left) and self.turn().start(self._hosts_left)
        ):
            self.this_run.save(HostTurn, HostTurn(), self.host)
            return {"in_turn": False}
        try:
            changed = self._take_steps(_OF_A_NODE[reached + 1 : goal + 1], tried=state is not None)
        except (ClusterError, AnsibleActionFail) as error:
            if own is None:  # our own playbook has a `rescue` for it
                raise
            return self._fail(own, self.explain(error) if isinstance(error, ClusterError) else error.message)
        return {"changed": changed, "in_turn": bool(self.this_run.load(HostTurn, self.host).token)}

    def _fail(self, own: OwnRun, cause: str) -> Result:
        """Stops the run. With its batch's last host Ansible ends the playbook, so the report can't wait."""
        note_failure(self.this_run, self.host, cause)
        result: Result = {}
        with contextlib.suppress(ClusterError):  # the cluster may be the cause
            self.turn().after_failure(may_go_back=False)
            if list(self.task_vars["ansible_play_batch"]) == [self.host]:
                result = self.end()
                self.this_run.save(OwnRun, replace(own, due=frozenset(), goes=False, failure=cause))
        return {**result, "failed": True, "msg": cause}

    @property
    def _hosts_left(self) -> list[str]:
        """A later play may bring other hosts. But one whose batch has ended in the middle of its turn has failed."""
        lost = set(self.task_vars["ansible_play_hosts_all"]).difference(self.task_vars["ansible_play_hosts"])
        at_work = {entry.host for entry in self.this_run.load(Queue).entries if entry.state is State.AT_WORK}
        return list(self.inventory - lost - at_work.difference(self.task_vars["ansible_play_batch"]))

    def _take_steps(self, phases: tuple[str, ...], tried: bool) -> bool:
        tools = self.tools_of_run()
        self._turn = NodeTurn(self.this_run, tools, self.host)
        if not isinstance(self._turn.work, MigrateNode):
            raise ClusterError(f"The turn of {self.host} is no migration.")
        self._work, self._phases = self._turn.work, lambda: Phases(tools, self._turn.work.name)
        if not tried:
            self.try_first(self._turn)
        steps = {
            "saved": lambda: self._work.saves and self._save(pause_kernel_upgrades=False),
            "drained": self._drain,
            "cleaned": self._prove_clean,
            "handed-over": self._hand_over,
            "done": self._put_back,
        }
        changed = False
        for phase in phases:
            changed |= steps[phase]()
            self.note_turn(phase=phase)
        return changed

    def _save(self, pause_kernel_upgrades: bool) -> bool:
        return self.run_module(
            "nvidia_driver_snapshot",
            components=list(self._work.components),
            refresh=self._work.untouched,
            pause_kernel_upgrades=pause_kernel_upgrades,
            **self._role_settings("allow_removal", "lock_timeout"),
        )

    def _drain(self) -> bool:
        taken = not self.this_run.load(HostTurn, self.host).out
        if taken and not self.take_out(self._turn, self._hosts_left)["goes_on"]:
            self.end_turn()
            return False
        # A wait for jobs is long enough for a new kernel to arrive.
        return (self._work.plan.drains and self._save(pause_kernel_upgrades=True)) or taken

    def _prove_clean(self) -> bool:
        if not self._work.plan.drains:
            return False
        settings = self._role_settings("verify_timeout")
        self.run_module("nvidia_driver_purge", operation="verify", components=list(self._work.components), **settings)
        return self._phases().mark_cleaned()

    def _hand_over(self) -> bool:
        phases = self._phases()
        changed = phases.hand_over()
        if self._work.reboots_twice:
            changed |= phases.prove_first_boot()
            if phases.owes_second_reboot:
                announce(f"{self._work.name}: rebooting once more, to see it come back under the operator")
                timeout = self._role_settings("reboot_timeout").get("reboot_timeout")
                run_action(
                    self, "host_reboot", {"boot_id": phases.node.boot_id, "timeout": timeout or 3600}, self.task_vars
                )
                self._phases().await_second_boot()
                return True
        return changed

    def _put_back(self) -> bool:
        changed = self.put_back(self._turn, Facts())
        self.end_turn()
        return changed

    def _role_settings(self, *names: str) -> dict[str, Any]:
        scope = self.scopes.own
        return {name: scope[variable] for name in names if (variable := f"host_driver_purge_{name}") in scope}
