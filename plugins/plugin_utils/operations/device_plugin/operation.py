# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""`device_plugin`: the toolkit as the default runtime, and then the standalone plugin."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils._host.redaction import remember
from ...checks import run_kinds as kinds
from ...checks.misspelt import check_values
from ...cluster.node_update import read_node
from ...engine import order
from ...engine.fleet import Fleet
from ...engine.operation import Operation, Plan, Round, Work
from ...engine.outcome import Outcome, Status
from ...engine.rows import planned_row
from ...engine.tools import Tools
from ...kube.errors import ClusterError
from ...model.lookup import name_of
from . import plan as decisions
from .release import PluginSettings, deploy, plan_plugin
from .work import ProvePlugin, ProveRuntime, SetRuntime

_CHART_FIX = "See the evidence. device_plugin_chart takes a repository, an OCI reference or a path."


class DevicePlugin(Operation):
    NAME, TURNS = "device_plugin", (decisions.OPERATION,)
    REBOOTS = False
    SETTINGS, CONFIRMED_BY = "plugin", "device_plugin_confirm"

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._plugin, self._has_repository = PluginSettings(**options["plugin"]), options["has_toolkit_repository"]
        remember(self._plugin.values)
        self._runtimes: list[Work] = []
        self._proofs: list[ProvePlugin] = []

    def plan(self, tools: Tools, fleet: Fleet) -> Plan:
        cluster, plans = fleet.cluster, order.plan_nodes(fleet, decisions.decide)
        work = order.with_work(plans)
        nodes = [cluster.nodes[name_of(plan.host)] for plan in work]
        rows = [replace(planned_row(plan, cluster), driver_after=plan.host.driver_version) for plan in plans]
        findings = [found for plan in work for found in decisions.check_host(plan, cluster, self._has_repository)]
        if not nodes:
            return Plan(plans, rows, findings, has_work=False)
        try:
            wanted = plan_plugin(tools.api, tools.helm, self._plugin, nodes, tools.cache)
        except ClusterError as error:
            unusable = kinds.CHART_UNUSABLE(None, evidence=str(error).splitlines(), fix=_CHART_FIX)
            return Plan(plans, rows, [*findings, unusable], has_work=False)
        findings += decisions.check_plugin(wanted, nodes, cluster)
        findings += check_values(wanted.unknown)

        daemonset, pairs = wanted.daemonset, list(zip(work, nodes, strict=True))
        self._runtimes = [
            SetRuntime(plan) if plan.drains else ProveRuntime(plan)
            for plan, node in pairs
            if plan.drains or not node.allocatable
        ]
        self._proofs = [
            ProvePlugin(
                replace(plan, drains=False),
                (daemonset.namespace, daemonset.name),
                needs_label=not wanted.lands_on(node),
                is_stuck=decisions.plugin_is_stuck(node, cluster),
            )
            for plan, node in pairs
        ]
        drains = any(plan.drains for plan in work)
        running = (found for found in cluster.daemonsets if found.title == daemonset.title and wanted.changed)
        return Plan(
            nodes=plans,
            rows=rows,
            findings=findings,
            has_work=wanted.changed or drains or any(proof.needs_label or proof.is_stuck for proof in self._proofs),
            needs_consent=drains,
            changes={f"DaemonSet {found.title}": found.raw for found in running},
            summary={"chart_version": wanted.version, "values": wanted.values},
            diff=[wanted.diff] if wanted.changed else (),
        )

    def begin(self, tools: Tools) -> Round:
        return Round(self._runtimes)

    def go_on(self, tools: Tools, outcomes: Mapping[str, Outcome]) -> Round:
        if not self._proofs:
            return Round()
        nodes = [read_node(tools.api, proof.name) for proof in self._proofs]
        wanted = plan_plugin(tools.api, tools.helm, self._plugin, nodes, tools.cache)
        if wanted.changed:
            deploy(tools.api, tools.helm, self._plugin, wanted)
        left_out = {w.name for w in self._runtimes if w.plan.drains and outcomes[w.name].status is Status.WAITING}
        return Round([proof for proof in self._proofs if proof.name not in left_out], wanted.changed)
