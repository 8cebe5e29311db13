# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What `repair` does with one node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...engine import proof
from ...engine.operation import Proof, TakeOut, Tasks, Work
from ...engine.outcome import Outcome, Status
from ...engine.tools import Tools
from ...model.facts import Facts
from ...model.node import Node
from ...state.turns import Turn, read_turns
from . import cures
from .cures import Cure

_TASKS = {
    cures.REBOOT: Tasks(drained="repair_reboot"),
    cures.PROVE: Tasks(drained="repair_prove"),
    cures.REBUILD: Tasks(drained="repair_rebuild"),
    cures.CHANGE_VERSION: Tasks(serving="repair_fetch", drained="repair_change_version"),
    cures.GO_BACK: Tasks(drained="repair_go_back", returned="discard_snapshot"),
}


@dataclass(frozen=True)
class RepairNode(Work):
    plan: Cure
    rebooted: bool = False  # in this turn, so the Node may still report the boot before

    @property
    def tasks(self) -> Tasks:
        cure, host = self.plan, self.plan.host
        # Kernel upgrades are paused before the move begins, so without the pause the host is still whole.
        whole = not cure.resumed or (bool(host.facts.snapshot) and not host.pauses_kernel_upgrades)
        variables = {"version": cure.version, "mig_layout": cure.mig_layout, "whole": whole}
        tasks = _TASKS.get(cure.action, Tasks())
        return replace(tasks, serving="" if cure.resumed else tasks.serving, variables=variables)

    @property
    def resets_gpus(self) -> bool:
        return self.plan.action != cures.GO_BACK

    def try_first(self, tools: Tools) -> None:
        if self.plan.goal:
            proof.pull_test_images(tools, self.name)

    def take_out(self, tools: Tools, node: Node, turn: Turn | None) -> TakeOut:
        cure = self.plan
        version = cure.version if cure.action == cures.CHANGE_VERSION else ""
        work = {"action": cure.action, "version": version, "mig_layout": cure.mig_layout, "goal": asdict(cure.goal)}
        return replace(super().take_out(tools, node, turn), work=work)

    def on_drained(self, tools: Tools, turn: Turn) -> Mapping[str, Any]:
        return {"boot_id": ""} if self.rebooted else {}

    def prove(self, tools: Tools, facts: Facts) -> Proof:
        cure = self.plan
        if cure.action == cures.RELEASE:
            return Proof(Outcome(Status.RELEASED))
        if cure.action == cures.RESTART_PLUGIN:
            proof.restart_plugin(tools.api, self.name)
            return Proof(
                replace(proof.prove_serving(tools, self.name, cure.goal), status=Status.REPAIRED), changed=True
            )
        proof.wait_for_boot(tools, self.name, facts.boot_id or "")
        if cure.goal:
            proof.restart_plugin(tools.api, self.name)
            proof.prove_restarted(tools, self.name, cure.goal)
        status = Status.ROLLED_BACK if cure.action == cures.GO_BACK else Status.REPAIRED
        snapshot = bool(facts.snapshot) and not self.tasks.returned
        return Proof(Outcome(status, driver=facts.versions.loaded, snapshot=snapshot))

    def undo(self, tools: Tools) -> Work | None:
        if self.plan.action == cures.CHANGE_VERSION and read_turns(tools.api)[self.name].touched:
            return RepairNode(replace(self.plan, action=cures.GO_BACK), rebooted=True)
        return None
