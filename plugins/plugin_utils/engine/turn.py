# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The steps of one node's turn, which are the same for every operation."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._host.redaction import redact_text, remembered
from ..checks.user_checks import UserCheck
from ..cluster.drain import CalledOff
from ..cluster.events import post_event
from ..cluster.eviction import awaited_pods
from ..cluster.node_update import read_node, read_pods_on, update_node
from ..kube import paths
from ..kube.errors import ClusterError
from ..model.facts import Facts
from ..operator.probes import pull_images
from ..reports.view import duration
from ..state import labels as label
from ..state.turns import Turn, mark_touched, read_turns
from . import gates, health
from .admission import declines
from .delivery import GoingBack, require_kept
from .operation import CONTINUE, Work
from .outcome import Outcome, Status
from .queue import DEFERRED, Entry, Queue, State
from .run import Run
from .settings import AFTER_RETURN, BEFORE_DRAIN, Settings
from .tools import Tools
from .turn_taking import Pace, is_whole, keep_drained, put_back, take_out

_SEE = "`status` shows where the fleet stands."


@dataclass(frozen=True)
class Terms:
    """What the plan has fixed for every turn of the run."""

    settings: Settings
    pace: Pace
    claims_as: str  # the operation's name in the turns
    uids: Mapping[str, str]  # of the Nodes
    gates: Sequence[UserCheck] = ()
    playbook: str = ""
    on_hosts: bool = False  # the run reads them
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # with which the hosts tell this run from others
    secrets: frozenset[str] = field(default_factory=remembered, repr=False)  # for the other workers' redactors


class NodeTurn:
    """The turn of the node that this inventory host was last admitted for."""

    def __init__(self, run: Run, tools: Tools, host: str) -> None:
        self._run, self._tools, self._api, self._terms = run, tools, tools.api, run.load(Terms)
        self._entry = run.load(Entry, host)
        self._name = self._entry.node
        self.work: Work = run.load(Work, self._name)  # type: ignore[type-abstract]

    def start(self, hosts_left: Collection[str]) -> bool:
        """For a node that the queue has admitted: whether the cluster, as it is now, lets it start."""
        if not self.may_go_on(hosts_left):
            return False
        if self._entry.takes_turn:
            number, total, left = self._run.load(Queue).progress(self._entry, time.time())
            estimate = f", about {duration(left if left < 120 else round(left / 60) * 60)} left" if left else ""
            step = "going on with its turn" if self._entry.out else "fetching and trying what it needs"
            self._tools.say(f"{self._name}: node {number} of {total}{estimate}: {step}")
        return True

    def try_first(self) -> None:
        if self._entry.takes_turn and not self._entry.out:
            require_kept(self._api, self._name)
            self.work.try_first(self._tools)

    @property
    def hooks(self) -> Mapping[str, Sequence[str]]:
        """The user's task files that are due. No `before_drain` may hold up a node that is half done."""
        given = self._terms.settings.hooks
        if not given:
            return {}
        node, turn = read_node(self._api, self._name), read_turns(self._api).get(self._name)
        if not self._entry.takes_turn:
            return {hook: given[hook] for hook in given if hook == AFTER_RETURN and label.HOOK_OWED in node.annotations}
        half_done = self._entry.out and not (turn and is_whole(node, turn))
        return {hook: files for hook, files in given.items() if not (hook == BEFORE_DRAIN and half_done)}

    def may_go_on(self, hosts_left: Collection[str]) -> bool:
        """Asked again before the cordon, since fetching and saving take time."""
        with self._run.queue() as queue:
            queue.drop_lost(hosts_left)
            entry = queue.entry_for(self._name)
            if self._name in read_turns(self._api):
                return True
            if entry.takes_turn and not entry.out and not queue.refusal(entry, time.time()):
                if reason := self._obstacle(queue):
                    self._pass_over(queue, reason)
                return not reason
            return not declines(self._run, queue, entry)

    def _obstacle(self, queue: Queue) -> str:
        selector = self._tools.pace.drain.wait_for_jobs or self.work.plan.awaits
        if queue.defers and self.work.plan.drains and awaited_pods(read_pods_on(self._api, self._name), selector):
            return DEFERRED
        queue.domains.look_again(self._api, self._name)
        has_room = queue.domains.has_room_for(self._name, [entry.node for entry in queue.at_work])
        return "" if has_room else queue.domains.why_blocked(self._name)

    def _pass_over(self, queue: Queue, reason: str) -> None:
        queue.pass_over(queue.entry_for(self._name))
        for entry in queue.entries if self.work.goes_alone else ():
            other = self._run.load(Work, entry.node)  # type: ignore[type-abstract]
            if entry.state is State.WAITING and (leading := other.in_place_of(self.work)):
                entry.alone = True
                self._run.save(Work, leading, entry.node)  # type: ignore[type-abstract]
                break
        self._run.note(self._name, Outcome(Status.WAITING, reason))
        self._tools.say(f"{self._name}: left as it is, since {reason}")

    def take_out(self) -> Mapping[str, Any] | None:
        """Claims the turn, cordons and drains. From then on the node counts as half changed. None: it serves on."""
        if not self._entry.takes_turn:
            return {"changed": False}
        node, queue = read_node(self._api, self._name), self._run.load(Queue)
        self._require_same_node(node.uid)
        require_kept(self._api, self._name)
        earlier = read_turns(self._api).get(self._name)
        how = self.work.take_out(self._tools, node, earlier)
        if self._terms.on_hosts:
            how = replace(how, work=health.with_known_faults(how.work, self.work.plan.host, earlier))
        claim = Turn(self._terms.claims_as, how.was_cordoned, _now(), how.touched, how.work)
        pace = replace(self._tools.pace, drain=how.drain or self._tools.pace.drain)
        if self._entry.gated:
            gates.note(self._api, self._name, self._terms.claims_as, self._terms.gates)
        if AFTER_RETURN in self._terms.settings.hooks:
            update_node(self._api, self._name, annotations={label.HOOK_OWED: self._terms.playbook})
        self._tools.say(f"{self._name}: cordoning{' and draining' * bool(how.drain)}")
        self._post("TurnStarted", f"cordons the node. If that run breaks off, run the same command again. {_SEE}")

        def objection(busy: bool) -> str:
            return DEFERRED if busy and queue.defers else queue.hours.refusal(time.time())

        try:
            turn = take_out(self._api, node, claim, pace, self._tools.say, how.drain is not None, objection)
        except CalledOff as reason:
            self._post("TurnPostponed", f"has left the node untouched, since {reason}.")
            with self._run.queue() as queue:
                queue.domains.look_again(self._api, self._name)
                self._pass_over(queue, str(reason))
            return None
        if how.drain or how.touched:
            mark_touched(self._api, self._name, how.work)
        self._run.note(self._name, Outcome(Status.INTERRUPTED, timeline={"cordoned": turn.since, "drained": _now()}))
        if not any(entry.seconds for entry in queue.entries):
            self._tools.say(f"{self._name} is out of service. Should this run break off, run the same command again.")
        found = self.work.on_drained(self._tools, turn)
        node = read_node(self._api, self._name)
        return {"changed": True, "is_empty": bool(how.drain), "boot_id": node.boot_id if node.ready else "", **found}

    def keep_drained(self) -> None:
        """Right before a change to the host: the Node must be the same, cordoned and empty, and Git as it was."""
        self._require_same_node(read_node(self._api, self._name).uid)
        keep_drained(self._api, self._name, self._tools.pace, self._tools.say)
        require_kept(self._api, self._name)

    def prove_runtime(self) -> None:
        """The pod needs to run nothing: its sandbox is itself a container of the default runtime."""
        probe = replace(self._tools.probe, timeout=self._tools.timeouts.resource_timeout)
        pull_images(self._api, self._name, [probe.image], probe)

    def put_back(self, facts: Facts, read_host: Callable[[], Facts] | None = None) -> bool:
        """Proves the node, and only then gives it its earlier cordon state. Says whether anything changed."""
        proof = self.work.prove(self._tools, facts)
        if read_host and self._terms.on_hosts and self._entry.takes_turn:
            turn = read_turns(self._api).get(self._name)
            if turn and turn.touched:  # only now does an operator's node have its driver
                health.prove_hardware(self._tools, self.work, turn, read_host)
        outcome = proof.outcome
        returned = self._entry.takes_turn and put_back(self._api, self._name, proof.labels, proof.record)
        if returned:
            self._post("TurnEnded", f"has proven the node's GPUs. It is {outcome.status}.")
            self._tools.say(f"{self._name}: proven" + (f", with the driver {outcome.driver}" if outcome.driver else ""))
            timeline = outcome.timeline or {**self._run.load(Outcome, self._name).timeline, "in-service": _now()}
            outcome = replace(outcome, timeline=timeline)
        self._run.note(self._name, outcome)
        may_follow = not self._entry.gated or self._passes_gates()
        with self._run.queue() as queue:
            queue.domains.look_again(self._api, self._name)
            if not may_follow:
                queue.stop_at(self._name)
            if AFTER_RETURN not in self._terms.settings.hooks:
                self._end(queue)
        return returned or proof.changed

    def note_return(self) -> None:
        """The user's hook has followed the turn, so the next node may start."""
        update_node(self._api, self._name, annotations={label.HOOK_OWED: None})
        with self._run.queue() as queue:
            self._end(queue)

    def _end(self, queue: Queue) -> None:
        entry = queue.entry_for(self._name)
        if entry.state is State.AT_WORK:
            entry.state, entry.seconds = State.OVER, time.time() - entry.started

    def _post(self, reason: str, message: str, warning: bool = False) -> None:
        post_event(self._api, self._name, reason, f"gpuops.nvidia.{self._terms.playbook} {message}", warning)

    def _passes_gates(self) -> bool:
        verdict = gates.run_checks(self._api, self._terms.gates)
        if verdict.findings:
            findings = [replace(found, node=self._name) for found in verdict.findings]
            self._run.save(gates.Verdict, gates.Verdict(verdict.passed, findings))
        else:
            gates.forget(self._api, self._name)
        return not verdict.findings

    @property
    def was_released(self) -> bool:
        """After a failure: whether the node serves again untouched, and the user's hook has yet to follow that."""
        if (
            not self._entry.takes_turn
            or self._run.load(Outcome, self._name).timeline
            or self._name in read_turns(self._api)
        ):
            return False
        return (
            AFTER_RETURN in self._terms.settings.hooks
            and label.HOOK_OWED in read_node(self._api, self._name).annotations
        )

    def after_failure(self, may_go_back: bool, is_free: bool = False) -> Work | None:
        """Keeps the node cordoned, and finds what takes it back, if that is wanted or `is_free`."""
        if self._name not in read_turns(self._api) or self._api.find(f"{paths.NODES}/{self._name}") is None:
            return None
        update_node(self._api, self._name, cordoned=True)  # someone may have opened it
        cause = self._run.load(Outcome, self._name).reason[:600]
        self._post("TurnFailed", f"keeps the node cordoned: {cause} {CONTINUE} {_SEE}", warning=True)
        wanted = self._terms.settings.goes_back or is_free or self.work.goes_back_unasked
        back = self.work.undo(self._tools) if may_go_back and wanted else None
        if back:
            self._run.save(GoingBack, GoingBack(), self._name)
            self._run.save(Work, back, self._name)  # type: ignore[type-abstract]
        return back

    def _require_same_node(self, uid: str) -> None:
        if uid != self._terms.uids.get(self._name, uid):
            raise ClusterError(f"The Node {self._name} was registered anew since the plan.")


def note_failure(run: Run, host: str, cause: str) -> tuple[str, str]:
    """Stops the run, and returns the node and its error. It needs no cluster, since that may be the cause."""
    node, error = run.load(Entry, host).node, redact_text(cause or "The step gave no message.")
    run.note(node, Outcome(Status.FAILED, error=error))
    with run.queue() as queue:
        queue.stop_at(node)
        queue.entry_for(node).state = State.OVER
    return node, error


def _now() -> float:
    return round(time.time(), 1)
