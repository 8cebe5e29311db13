# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""`repair`: the least that cures each node with a host driver, or another version of that driver."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...diagnosis import diagnose
from ...diagnosis.pod_evidence import with_pod_evidence
from ...diagnosis.view import ClusterView
from ...engine import order
from ...engine.fleet import Fleet
from ...engine.operation import CONTINUE, Operation, Plan, Round
from ...engine.rows import planned_row
from ...engine.tools import Tools
from ...model.facts import Rehearsal
from . import cures
from .cures import Cure
from .work import RepairNode


class Repair(Operation):
    NAME, TURNS = "repair", (cures.OPERATION,)
    SETTINGS = ""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._going_back = options["repair_rollback"]
        self._work: list[RepairNode] = []

    def plan(self, tools: Tools, fleet: Fleet) -> Plan:
        view = ClusterView(time.time(), tuple(fleet.hosts), fleet.cluster, only_hosts=True)
        diagnosis = defaultdict(list)
        for finding in diagnose(with_pod_evidence(tools.api, view)):
            diagnosis[finding.node].append(finding)
        plans = order.plan_nodes(
            fleet, lambda host, node, cluster: cures.decide(host, node, cluster, diagnosis[node.name], self._going_back)
        )
        self._work = [RepairNode(plan) for plan in order.with_work(plans) if isinstance(plan, Cure)]
        after = {work.name: _driver_after(work.plan) for work in self._work}
        rows = [planned_row(plan, fleet.cluster) for plan in plans]
        return Plan(
            nodes=plans,
            rows=[replace(row, driver_after=after.get(row.node)) for row in rows],
            findings=[found for plan in plans if isinstance(plan, Cure) for found in cures.check(plan, fleet.cluster)],
            has_work=bool(self._work),
            diff=[_diff(work.plan) for work in self._work],
        )

    def begin(self, tools: Tools) -> Round:
        return Round(self._work)

    def advice(self, host: str) -> str:
        return f"{CONTINUE}\nTo undo a change of version, add --limit {host} -e gpu_repair_rollback=true."


def _driver_after(cure: Cure) -> str | None:
    return cure.version or cure.host.facts.versions.library


def _diff(cure: Cure) -> dict[str, str]:
    moves = cure.host.rehearsal if cure.action in (cures.CHANGE_VERSION, cures.GO_BACK) else Rehearsal()
    before = (f"driver {cure.host.driver_version}", *moves.remove)
    after = (f"driver {_driver_after(cure)}", *moves.install, *moves.packages)
    return {
        "after_header": f"{cure.host.name}: {cure.action}",
        "before": "".join(f"{line}\n" for line in before),
        "after": "".join(f"{line}\n" for line in after),
    }
