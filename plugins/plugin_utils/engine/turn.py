# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The steps of one node's turn, which are the same for every operation."""

from __future__ import annotations

import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._host.redaction import redact_text, remembered
from ..checks.user_checks import UserCheck
from ..cluster.node_update import read_node, update_node
from ..kube import paths
from ..kube.errors import ClusterError
from ..model.facts import Facts
from ..operator.probes import pull_images
from ..state.turns import Turn, mark_touched, read_turns
from . import gates
from .admission import declines
from .operation import Work
from .outcome import Outcome, Status
from .queue import Entry, State
from .run import Run
from .settings import Settings
from .tools import Tools
from .turn_taking import Pace, keep_drained, put_back, take_out


@dataclass(frozen=True)
class Terms:
    """What the plan has fixed for every turn of the run."""

    settings: Settings
    pace: Pace
    claims_as: str  # the operation's name in the turns
    uids: Mapping[str, str]  # of the Nodes
    gates: Sequence[UserCheck] = ()
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # with which the hosts tell this run from others
    secrets: frozenset[str] = field(default_factory=remembered, repr=False)  # for the other workers' redactors


class NodeTurn:
    """The turn of the node that this inventory host was last admitted for."""

    def __init__(self, run: Run, tools: Tools, host: str) -> None:
        self._run, self._tools, self._api, self._terms = run, tools, tools.api, run.load(Terms)
        self._entry = run.load(Entry, host)
        self._name = self._entry.node
        self.work: Work = run.load(Work, self._name)  # type: ignore[type-abstract]

    def try_first(self) -> None:
        if self._entry.takes_turn and not self._entry.out:
            self.work.try_first(self._tools)

    def may_go_on(self, hosts_left: Collection[str]) -> bool:
        """Asked again before the cordon, since fetching and saving take time."""
        with self._run.queue() as queue:
            queue.drop_lost(hosts_left)
            return self._name in read_turns(self._api) or not declines(self._run, queue, queue.entry_for(self._name))

    def take_out(self) -> Mapping[str, Any]:
        """Claims the turn, cordons and drains. From then on the node counts as half changed."""
        if not self._entry.takes_turn:
            return {"changed": False}
        node = read_node(self._api, self._name)
        self._require_same_node(node.uid)
        how = self.work.take_out(self._tools, node, read_turns(self._api).get(self._name))
        claim = Turn(self._terms.claims_as, how.was_cordoned, _now(), how.touched, how.work)
        pace = replace(self._tools.pace, drain=how.drain or self._tools.pace.drain)
        if self._entry.gated:
            gates.note(self._api, self._name, self._terms.claims_as, self._terms.gates)
        if how.drain:
            self._tools.say(f"{self._name}: cordoning and draining")
        turn = take_out(self._api, node, claim, pace, self._tools.say, drains=how.drain is not None)
        if how.drain or how.touched:
            mark_touched(self._api, self._name, how.work)
        self._run.note(self._name, Outcome(Status.INTERRUPTED, timeline={"cordoned": turn.since, "drained": _now()}))
        self._tools.say(f"{self._name} is out of service. Should this run break off, run the same command again.")
        found = self.work.on_drained(self._tools, turn)
        node = read_node(self._api, self._name)
        return {"changed": True, "boot_id": node.boot_id if node.ready else "", **found}

    def keep_drained(self) -> None:
        """Right before a change to the host: the Node must be the same, cordoned and empty."""
        self._require_same_node(read_node(self._api, self._name).uid)
        keep_drained(self._api, self._name, self._tools.pace, self._tools.say)

    def prove_runtime(self) -> None:
        """The pod needs to run nothing: its sandbox is itself a container of the default runtime."""
        probe = replace(self._tools.probe, timeout=self._tools.timeouts.resource_timeout)
        pull_images(self._api, self._name, [probe.image], probe)

    def put_back(self, facts: Facts) -> bool:
        """Proves the node, and only then gives it its earlier cordon state. Says whether anything changed."""
        proof = self.work.prove(self._tools, facts)
        outcome = proof.outcome
        returned = self._entry.takes_turn and put_back(self._api, self._name, proof.labels, proof.record)
        if returned:
            self._tools.say(f"{self._name}: proven" + (f", with the driver {outcome.driver}" if outcome.driver else ""))
            timeline = outcome.timeline or {**self._run.load(Outcome, self._name).timeline, "in-service": _now()}
            outcome = replace(outcome, timeline=timeline)
        self._run.note(self._name, outcome)
        may_follow = not self._entry.gated or self._passes_gates()
        with self._run.queue() as queue:
            queue.entry_for(self._name).state = State.OVER
            if not may_follow:
                queue.stop_at(self._name)
        return returned or proof.changed

    def _passes_gates(self) -> bool:
        verdict = gates.run_checks(self._api, self._terms.gates)
        if verdict.findings:
            findings = [replace(found, node=self._name) for found in verdict.findings]
            self._run.save(gates.Verdict, gates.Verdict(verdict.passed, findings))
        else:
            gates.forget(self._api, self._name)
        return not verdict.findings

    def after_failure(self, may_go_back: bool) -> Work | None:
        """Keeps the node cordoned, and finds what takes it back, if that is wanted."""
        if self._name not in read_turns(self._api) or self._api.find(f"{paths.NODES}/{self._name}") is None:
            return None
        update_node(self._api, self._name, cordoned=True)  # someone may have opened it
        wanted = self._terms.settings.goes_back or self.work.goes_back_unasked
        back = self.work.undo(self._tools) if may_go_back and wanted else None
        if back:
            self._run.save(Work, back, self._name)  # type: ignore[type-abstract]
        return back

    def _require_same_node(self, uid: str) -> None:
        if uid != self._terms.uids.get(self._name, uid):
            raise ClusterError(f"The Node {self._name} was registered anew since the plan.")


def note_failure(run: Run, host: str, cause: str) -> None:
    """Stops the run. It needs no cluster, since that may be the cause."""
    node, error = run.load(Entry, host).node, redact_text(cause or "The step gave no message.")
    run.note(node, Outcome(Status.FAILED, error=error))
    with run.queue() as queue:
        queue.stop_at(node)
        queue.entry_for(node).state = State.OVER


def _now() -> float:
    return round(time.time(), 1)
