# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the plans of `repair` and `device_plugin` share: the checks of a turn, the report, and the order of work."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..checks.refusals import check_drains
from ..cluster.plan import SKIP, Choices, NodePlan
from ..cluster.survey import Cluster
from ..kube.api import Api
from ..model.finding import Finding
from ..model.lookup import name_of
from ..reports import NodeRow, Report
from ..state.turns import unavailable_limit
from . import order
from .start import check_settings, check_user_checks, controller_boot_id, run_facts


@dataclass(frozen=True)
class Schedule:
    operation: str
    plans: Sequence[NodePlan]  # `needs_cleaning` says that the node takes a turn
    cluster: Cluster
    choices: Choices

    @property
    def work(self) -> list[NodePlan]:
        """Without the hosts that couldn't be read, which the checks refuse."""
        return [p for p in self.plans if p.action != SKIP and p.host.facts and p.host.node in self.cluster.nodes]

    @property
    def turns(self) -> list[NodePlan]:
        return [plan for plan in self.work if plan.needs_cleaning]

    @property
    def limit(self) -> int:
        nodes = set(self.cluster.gpu_nodes) | {plan.host.node for plan in self.work}
        return unavailable_limit(self.choices.max_unavailable, len(nodes))

    def check(self, api: Api, inventory: Collection[str], user_checks: Sequence[Any]) -> list[Finding]:
        in_turn = [p for p in self.plans if p.action == SKIP or p.needs_cleaning or p.host.node in self.cluster.turns]
        foreign = order.check_foreign_turns(self.plans, self.cluster, self.choices, [self.operation])
        named = {found.node for found in foreign}
        return [
            *check_settings([plan.host for plan in self.plans]),
            *check_user_checks(api, user_checks),
            *foreign,
            *(f for f in order.check_turns(in_turn, self.cluster, self.choices, inventory) if f.node not in named),
            *check_drains(self.plans, self.choices, self.cluster, controller_boot_id()),
        ]

    def report(self, findings: Sequence[Finding], driver_after: Callable[[NodePlan], str | None]) -> Report:
        def row(plan: NodePlan) -> NodeRow:
            node = self.cluster.nodes.get(plan.host.node or "")
            return NodeRow(
                node=name_of(plan.host),
                status=plan.action if plan.host.facts or plan.action == SKIP else "unread",
                reason=plan.reason,
                resources_before=node.allocatable if node else None,
                resources_after=plan.resources,
                driver_before=plan.host.driver_version,
                driver_after=driver_after(plan),
                snapshot=bool(plan.host.facts.get("snapshot")),
                details={"evictions": [pod.title for pod in plan.evictions]} if plan.evictions else {},
            )

        summary = {"order": [plan.host.node for plan in self.turns], "max_unavailable": self.limit}
        return Report(self.operation, findings, [row(plan) for plan in self.plans], summary)

    def steps(
        self, go: bool, findings: Sequence[Finding], deadline: float | None, more: Callable[[NodePlan], dict[str, Any]]
    ) -> dict[str, Any]:
        """`_gpu_plan`, in the form that the role `gpu` and gpu_run read."""
        out = order.nodes_out(self.cluster)

        def step(plan: NodePlan) -> dict[str, Any]:
            node = self.cluster.nodes.get(plan.host.node or "")
            return {
                "node": name_of(plan.host),
                "uid": node.uid if node else "",
                "action": plan.action,
                "reason": plan.reason,
                "takes_turn": plan.action != SKIP and plan.needs_cleaning,
                "serving": plan.host.node not in out,
                "resources": node.allocatable if node else None,
                "expected_resources": plan.host.expected_resources,
                "driver": plan.host.driver_version,
                "snapshot": bool(plan.host.facts.get("snapshot")),
                **more(plan),
            }

        return {
            **run_facts(findings),
            "go": go,
            "queue": [plan.host.name for plan in self.work] if go else [],
            "batches": order.batches(self.plans, self.cluster, self.limit),
            "limit": self.limit,
            "set_aside": sorted(order.set_aside((plan.host for plan in self.plans), self.choices)),
            "deadline": deadline,
            "total_gpu_count": order.gpu_counts((), self.cluster, self.limit)[0],
            "hosts": {plan.host.name: step(plan) for plan in self.plans},
        }
