# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The steps of a run that concern the whole cluster: its two rounds of nodes, and its end."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..checks import gitops_kinds, run_kinds
from ..checks.catalogue import Kind
from ..checks.rollout_kinds import ROLLOUT_FAILED
from ..cluster.plan import SKIP
from ..cluster.survey import read_cluster
from ..kube import paths
from ..kube.errors import ClusterError
from ..model.finding import Finding
from ..model.lookup import name_of
from ..model.node import Node
from ..reports import NodeRow, Report
from ..state import labels as label
from . import gates, order
from .delivery import Delivery, RevertedError, UndeliveredError, Unowned, require_kept
from .domains import BLOCKED
from .fleet import Fleet
from .operation import CONTINUE, Ending, NoWork, Round, Work
from .outcome import Outcome, Status
from .planner import CheckedPlan
from .queue import AS_ASKED, Entry, Queue
from .rows import not_done, outcome_row
from .run import Run
from .settings import AFTER_RETURN, Settings
from .tools import Tools
from .turn import Terms
from .turn_taking import Pace

# The inventory host that works for every node, when the play has no GPU hosts.
_STAND_IN = "localhost"
_KINDS: dict[type, Kind] = {UndeliveredError: gitops_kinds.PENDING, RevertedError: gitops_kinds.REVERTED}


@dataclass
class Progress:
    """What the cluster's steps hand to each other."""

    checked: CheckedPlan
    errors: list[Finding] = field(default_factory=list)  # of the cluster as a whole
    nodes: dict[str, str] = field(default_factory=dict)  # each that was queued, and its host
    canary: str = ""


def open_run(run: Run, checked: CheckedPlan, settings: Settings) -> None:
    """Stores a plan that goes ahead, for the steps that follow."""
    fleet = checked.fleet
    pace = Pace(fleet.limit, tuple(sorted(fleet.set_aside)), fleet.choices.drain)
    uids = {name: node.uid for name, node in fleet.cluster.nodes.items()}
    operation = checked.operation
    run.save(Terms, Terms(settings, pace, operation.TURNS[0], uids, checked.gates, operation.NAME, operation.ON_HOSTS))
    run.save(Unowned, Unowned.among(checked.plan.changes, fleet.cluster))
    run.save(Progress, Progress(checked, canary=checked.canary))


class Rounds:
    def __init__(self, run: Run, tools: Tools, explain: Callable[[ClusterError], str]) -> None:
        self._explain = explain
        self._run, self._tools, self._progress = run, tools, run.load(Progress)
        self._operation, self._fleet = self._progress.checked.operation, self._progress.checked.fleet

    def begin(self) -> tuple[Queue, bool]:
        """The first round, and whether the cluster was changed for it."""
        return self._start(self._operation.begin)

    def go_on(self) -> tuple[Queue, bool]:
        """The second round. After a failure it has only the way back, and that only on request."""
        self._note_revert()
        if not self._failed(outcomes := self._outcomes()):
            return self._start(lambda tools: self._operation.go_on(tools, outcomes))
        return self._start(
            self._operation.go_back if self._tools.settings.goes_back else lambda _: Round(), forward=False
        )

    def end(self) -> tuple[Report, bool]:
        """Lets the operation finish, runs the user's checks, and gives up the lease."""
        api, outcomes = self._tools.api, self._outcomes()
        self._note_revert()
        try:
            ending = self._operation.finish(self._tools, outcomes, self._failed(outcomes))
        except ClusterError as error:
            ending = Ending()
            self._note(error)
        nodes = {node.name: node for node in map(Node.parse, api.items(paths.NODES))}
        for name, outcome in ending.outcomes.items():
            own = outcomes.get(name, outcome)
            if own.status is Status.WAITING:
                own = replace(outcome, reason=own.reason or outcome.reason)
            outcomes[name] = replace(own, driver=outcome.driver or own.driver)

        planned = self._progress.checked.report(going=True)
        outdated = (*ending.outdated, run_kinds.DOMAIN_BLOCKED.id, gitops_kinds.COMMIT.id)
        findings = [found for found in planned.findings if found.id not in outdated]
        findings += [
            run_kinds.DOMAIN_BLOCKED(n, evidence=[o.reason])
            for n, o in outcomes.items()
            if o.reason.startswith(BLOCKED)
        ]
        findings += [*ending.findings, *self._failures(outcomes, nodes)]
        failed = self._failed(outcomes)
        checks = self._run.find(gates.Verdict) or gates.run_checks(api, () if failed else self._tools.settings.checks)
        findings += checks.findings
        for name in (name for name, node in nodes.items() if label.CHECKS in node.annotations):
            # A run that got no further than before must leave the note, or the next would get past the check.
            if not (failed or checks.findings) and (checks.passed or name in self._progress.nodes):
                gates.forget(api, name)
        self._run.release_lease(lambda: api)
        listed = {row.node for row in planned.nodes}
        rows = [
            outcome_row(row, outcomes.get(row.node), nodes.get(row.node), row.node in self._fleet.out)
            for row in (*planned.nodes, *(NodeRow(name) for name in outcomes if name not in listed))
        ]
        summary = {key: value for key, value in planned.cluster.items() if key not in ("lowest_gpu_count", "schedule")}
        left_out = self._progress.checked.left_out | {row.node for row in rows if row.reason in AS_ASKED}
        summary |= ending.summary
        if files := (self._run.find(Delivery) or Delivery()).files:
            summary["gitops_files"] = files
        summary |= {"left_out": sorted(left_out), "checks_passed": [check.title for check in checks.passed]}
        if not failed:
            findings += not_done(self._progress.checked.plan.nodes, rows, left_out, findings)
        return Report(self._operation.NAME, findings, rows, summary), ending.changed

    def _note(self, error: ClusterError) -> None:
        kind = _KINDS.get(type(error))
        fix = kind.fix if kind else self._operation.advice("")
        self._progress.errors.append(failure(kind or ROLLOUT_FAILED, None, self._explain(error), fix))

    def _note_revert(self) -> None:
        if not any(found.id == gitops_kinds.REVERTED.id for found in self._progress.errors):
            try:
                require_kept(self._tools.api)
            except RevertedError as error:
                self._note(error)

    def _start(self, step: Callable[[Tools], Round], forward: bool = True) -> tuple[Queue, bool]:
        """No deadline, canary or check holds up a way back."""
        try:
            todo = step(self._tools)
        except ClusterError as error:
            todo = Round()
            self._note(error)
        todo = self._due(todo, forward)
        fleet = self._fleet_now() if todo.work else self._fleet
        queue = Queue.of(
            self._entries(todo, fleet), self._tools.pace.limit, self._tools.settings.hours if forward else None
        )
        queue.domains, queue.defers = fleet.domains, forward and fleet.choices.defers
        if forward and self._fleet.choices.canary:
            first = next((entry.node for entry in queue.entries if entry.takes_turn), "")
            queue.canary = self._progress.canary = self._progress.canary or first
        if forward and self._progress.checked.gates:
            nodes, claims_as = self._fleet.cluster.nodes, self._operation.TURNS[0]
            queue.single_out([name for name in self._fleet.out if gates.noted(nodes[name], claims_as)])
        for work in todo.work:
            self._run.save(Work, work, work.name)  # type: ignore[type-abstract]
        self._progress.nodes |= {entry.node: entry.host for entry in queue.entries}
        self._run.save(Queue, queue)
        self._run.save(Progress, self._progress)
        return queue, todo.changed

    def _due(self, todo: Round, forward: bool) -> Round:
        """Without the nodes that a first round has passed over, and with those whose hook an earlier run still owes."""
        passed = {
            name for name, outcome in self._outcomes().items() if outcome.status is Status.WAITING and outcome.reason
        }
        work = [work for work in todo.work if not (forward and work.name in passed)]
        if forward and not self._progress.nodes and AFTER_RETURN in self._tools.settings.hooks:
            owed = {name for name, node in self._fleet.cluster.nodes.items() if label.HOOK_OWED in node.annotations}
            owed -= {*self._fleet.set_aside, *self._fleet.out, *(each.name for each in work)}
            plans = (plan for plan in self._progress.checked.plan.nodes if name_of(plan.host) in owed)
            work += [NoWork(replace(plan, action=SKIP)) for plan in plans]
        return replace(todo, work=work)

    def _fleet_now(self) -> Fleet:
        """The operator may have taken a node since the plan, and a first round has changed who is out."""
        as_planned = self._operation.ON_HOSTS and not self._progress.nodes
        return self._fleet if as_planned else replace(self._fleet, cluster=read_cluster(self._tools.api))

    def _entries(self, todo: Round, fleet: Fleet) -> list[Entry]:
        by_name = {work.name: work for work in todo.work}
        ordered = (by_name[name_of(plan.host)] for plan in order.in_order((work.plan for work in todo.work), fleet))
        return [
            Entry(
                node=work.name,
                host=work.plan.host.name if fleet.hosts else _STAND_IN,
                takes_turn=fleet.takes_turn(work.plan),
                out=work.name in fleet.out,
                alone=work.goes_alone,
                has_turn=work.name in fleet.cluster.turns,
            )
            for work in ordered
        ]

    def _outcomes(self) -> dict[str, Outcome]:
        return {name: self._run.find(Outcome, name) or Outcome(Status.WAITING) for name in self._progress.nodes}

    def _failed(self, outcomes: dict[str, Outcome]) -> bool:
        return bool(self._progress.errors or self._run.find(gates.Verdict)) or any(
            outcome.failed for outcome in outcomes.values()
        )

    def _failures(self, outcomes: dict[str, Outcome], nodes: dict[str, Node]) -> list[Finding]:
        found = list(self._progress.errors)
        for name, outcome in outcomes.items():
            if outcome.failed:
                node = nodes.get(name)
                phase = f", in the phase {node.phase}" if node and node.phase else ""
                state = f"It is {'cordoned' if node.cordoned else 'in service'}{phase}. " if node else ""
                went_back = outcome.status is Status.ROLLED_BACK
                advice = (
                    f"It was taken back. {CONTINUE}"
                    if went_back
                    else self._operation.advice(self._progress.nodes[name])
                )
                found.append(
                    failure(
                        run_kinds.NODE_FAILED, name, outcome.error or "The host became unreachable.", state + advice
                    )
                )
        return found


def failure(kind: Kind, node: str | None, error: str, fix: str) -> Finding:
    """A finding with all of the error. The kind's own would cut a pod's log short."""
    first, *rest = error.splitlines()
    return Finding(kind.id, kind.severity, node, first, tuple(rest), fix)
