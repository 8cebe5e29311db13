# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which playbook comes next, and why."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..model.lookup import some
from ..reports import NodeRow
from ..state.holds import HOLD
from ..state.labels import Phase
from .reading import Part, Reading
from .rows import Standing

_REPEAT = "Repeat the run that stopped, with its options."
_OPERATORS_TURN = "upgrade_driver"  # the turns of install and driver_groups have this name, too


@dataclass(frozen=True)
class NextStep:
    playbook: str
    reason: str

    @property
    def changes(self) -> bool:
        return self.playbook not in ("status", "diagnose")


def next_step(reading: Reading, rows: Sequence[NodeRow], set_aside: Collection[str]) -> NextStep:
    """Open work comes before trouble, and trouble before further nodes or giving up the way back."""
    rows = [row for row in rows if row.node not in set_aside]
    if reading.lease and reading.lease.at_work:
        return NextStep("status", "Wait for the run to end.")
    if step := _unfinished(reading, rows):
        return step
    if troubled := [row.node for row in rows if row.status not in (Standing.SERVING, Standing.CORDONED)]:
        return NextStep("diagnose", f"Not all GPUs serve on {some(troubled)}.")
    if waiting := [row.node for row in rows if row.phase == Phase.PENDING]:
        return NextStep("migrate", f"The migration is open, and has yet to do {some(waiting)}.")
    if reading.unseen:
        return NextStep("diagnose", "Not all could be read, so work may be open.")
    if reading.migration and not reading.migration.finished:
        if any(node.phase not in (None, Phase.DONE) for node in reading.nodes.values()):
            return NextStep("diagnose", "The migration stays open for the nodes in gpu_skip_nodes.")
        return NextStep("migrate", "No node waits, but the migration has not been finished.")
    if any(row.way_back for row in rows):
        return NextStep("discard_snapshots", "Once you trust the operator, give up the way back.")
    return NextStep("diagnose", "Nothing is open." if reading.nodes else "No Node shows a GPU.")


def _unfinished(reading: Reading, rows: Sequence[NodeRow]) -> NextStep | None:
    repeat = f"Unless a run is at work: {_REPEAT.lower()}" if Part.LEASE in reading.unseen else _REPEAT
    if out := {row.node: _operation(row, reading) for row in rows if row.status == Standing.OUT}:
        first = next(iter(out.values()))
        nodes = some(name for name, operation in out.items() if operation == first)
        if first == _OPERATORS_TURN:
            return NextStep("install", f"A change of the operator is unfinished on {nodes}. {repeat}")
        return NextStep(first, f"{first} is unfinished on {nodes}. {repeat}")
    if held := [row.node for row in rows if HOLD in reading.nodes[row.node].annotations]:
        return NextStep("install", f"A change of the operator has yet to reach {some(held)}. {repeat}")
    if reading.plugin_change:
        return NextStep("device_plugin", f"A change of the standalone plugin is unfinished. {repeat}")
    return None


def _operation(row: NodeRow, reading: Reading) -> str:
    if row.phase == Phase.ROLLING_BACK:  # also in a migration's turn, with gpu_on_failure=rollback
        return "rollback"
    return reading.turns[row.node].operation if row.node in reading.turns else "migrate"
