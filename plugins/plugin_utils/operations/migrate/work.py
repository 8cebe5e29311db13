# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a migration and a rollback do with one node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...cluster.node_update import read_node
from ...cluster.plan import RESUME, ROLL_BACK
from ...engine.operation import Proof, TakeOut, Tasks, Work
from ...engine.outcome import Outcome, Status
from ...engine.tools import Tools
from ...model.facts import Facts
from ...model.node import Node
from ...state import labels as label
from ...state.labels import Phase
from ...state.turns import Turn
from .phases import Phases


def components_of(driver_owner: str) -> list[str]:
    """What leaves the hosts."""
    return ["driver", "toolkit"] if driver_owner == "operator" else ["toolkit"]


@dataclass(frozen=True)
class MigrateNode(Work):
    components: Sequence[str] = ("driver", "toolkit")
    untouched: bool = True  # so a snapshot taken now is of a whole host
    first_of_its_layout: bool = False  # its second boot shows whether the others may follow
    layout: str = ""

    @property
    def goes_alone(self) -> bool:
        return self.first_of_its_layout

    def in_place_of(self, first: Work) -> Work | None:
        alike = isinstance(first, MigrateNode) and first.layout == self.layout
        return replace(self, first_of_its_layout=True) if alike and self.plan.host.second_reboot is not False else None

    @property
    def saves(self) -> bool:
        """Whether the snapshot is taken while the node serves."""
        return self.plan.drains and (self.plan.action != RESUME or self.untouched)

    @property
    def reboots_twice(self) -> bool:
        return self.first_of_its_layout or bool(self.plan.host.second_reboot)

    @property
    def tasks(self) -> Tasks:
        variables = {"purges": self.plan.drains, "components": list(self.components)}
        return Tasks(serving="migrate_save" if self.saves else "", drained="migrate_node", variables=variables)

    def try_first(self, tools: Tools) -> None:
        host = self.plan.host
        kernel = host.facts.kernel.next or ""
        _phases(self, tools).try_first(kernel, known_broken=bool(host.expected_resources) or self.plan.action == RESUME)

    def take_out(self, tools: Tools, node: Node, turn: Turn | None) -> TakeOut:
        phases = _phases(self, tools)
        if self.plan.drains:
            phases.require_baseline()
            phases.require_ready()
        # The turn outlives a Node that is deleted, and its record with it.
        return replace(super().take_out(tools, node, turn), work={"resources": self.plan.resources})

    def on_drained(self, tools: Tools, turn: Turn) -> Mapping[str, Any]:
        if self.plan.drains:
            Phases(tools, self.name).remove_plugins(turn, Phase.DRAINED)
        return {}

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        record = Phases(tools, self.name).prove_migrated()
        driver = record.driver_after or record.driver_before
        pauses = record.driver_owner == "operator"
        outcome = Outcome(Status.MIGRATED, timeline=record.timeline, driver=driver, snapshot=pauses)
        return Proof(outcome, {label.PHASE: Phase.DONE}, record)

    def undo(self, tools: Tools) -> Work | None:
        begun = read_node(tools.api, self.name).phase in label.OUT_OF_SERVICE
        return RollBackNode(replace(self.plan, action=ROLL_BACK, drains=True)) if begun else None


@dataclass(frozen=True)
class JoinNode(Work):
    """For a node without a host driver, which the operator takes by itself."""

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        Phases(tools, self.name).prove_joined(self.plan.host.expected_resources)
        return Proof(Outcome(Status.SKIPPED, f"{self.plan.reason}, and serves under the operator"))


@dataclass(frozen=True)
class RollBackNode(Work):
    @property
    def tasks(self) -> Tasks:
        if self.plan.drains:
            return Tasks(drained="rollback_node", returned="discard_snapshot")
        return Tasks(drained="discard_snapshot")  # it has done its job, or is lost

    def take_out(self, tools: Tools, node: Node, turn: Turn | None) -> TakeOut:
        phases = _phases(self, tools)
        if self.plan.drains:
            phases.require_way_back(self.plan.resources)
            phases.require_ready()
        return super().take_out(tools, node, turn)

    def on_drained(self, tools: Tools, turn: Turn) -> Mapping[str, Any]:
        if not self.plan.drains:
            return {}
        phases = Phases(tools, self.name)
        phases.remove_plugins(turn, Phase.ROLLING_BACK)
        record = phases.record
        return {"mig_layout": record.mig_layout, "operator_ran": record.operator_ran}

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        record = Phases(tools, self.name).prove_rolled_back()
        outcome = Outcome(Status.ROLLED_BACK, timeline=record.timeline, driver=record.driver_before, snapshot=False)
        return Proof(outcome, {label.PHASE: Phase.PENDING}, record)


def _phases(work: Work, tools: Tools) -> Phases:
    """The node's phases, once its record has the resources that the user expects."""
    phases = Phases(tools, work.name)
    if expected := work.plan.host.expected_resources:
        phases.correct_record(expected)
    return phases
