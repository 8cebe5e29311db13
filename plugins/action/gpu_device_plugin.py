# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Plans the standalone device plugin, deploys it, and proves it on a node."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import Any

from ..plugin_utils.ansible import options as shared
from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.publish import GO_AHEAD, publish
from ..plugin_utils.checks import run_kinds
from ..plugin_utils.checks.catalogue import apply_waivers
from ..plugin_utils.cluster.node_update import read_node, update_node
from ..plugin_utils.cluster.plan import NodePlan
from ..plugin_utils.engine import order
from ..plugin_utils.engine.schedule import Schedule
from ..plugin_utils.engine.service import Goal, Service
from ..plugin_utils.engine.start import read_with_hosts
from ..plugin_utils.engine.window import end_of_window
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.model.hosts import Host
from ..plugin_utils.model.lookup import own_gpus
from ..plugin_utils.operations.device_plugin import plan as decisions
from ..plugin_utils.operations.device_plugin.release import Settings, deploy, plan_plugin, wait_for_rollout
from ..plugin_utils.state import labels as label
from ..plugin_utils.state.turns import read_turns

_CHART_FIX = "See the evidence. device_plugin_chart takes a repository, an OCI reference or a path."


class ActionModule(ClusterAction):
    MODULE = "gpu_device_plugin"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        settings = Settings(**options["plugin"])
        if options["state"] == "planned":
            return self._plan(settings, options)
        if self.check_mode or self.this_run.failed_node():
            return {}
        return self._deploy(settings, options["plan"]) if options["state"] == "deployed" else self._prove(options)

    def _plan(self, settings: Settings, options: dict[str, Any]) -> dict[str, Any]:
        deadline = end_of_window(options["pace"]["stop_after"], datetime.now().astimezone())
        api, choices = self.connect(), shared.choices(options["pace"], options["consent"])
        cluster, hosts = read_with_hosts(api, [Host.parse(host) for host in options["hosts"]], choices)
        plans = order.plan_nodes(hosts, cluster, choices, decisions.decide)
        schedule = Schedule(decisions.OPERATION, plans, cluster, choices)
        nodes = [cluster.nodes[str(plan.host.node)] for plan in schedule.work]
        findings = schedule.check(api, self.task_vars.get("groups", {}).get("all", ()), options["checks"])
        for plan in schedule.work:
            findings += decisions.check_host(plan, cluster, options["has_toolkit_repository"])
        wanted = None
        try:
            wanted = plan_plugin(api, self.helm(api), settings, nodes, self.this_run.folder) if nodes else None
        except ClusterError as error:
            findings.append(run_kinds.CHART_UNUSABLE(None, evidence=str(error).splitlines(), fix=_CHART_FIX))
        if wanted:
            findings += decisions.check_plugin(wanted, nodes, cluster)
            findings += [run_kinds.VALUE_UNKNOWN(None, warning) for warning in wanted.warnings]
        report = schedule.report(apply_waivers(findings, choices.waive), lambda plan: plan.host.driver_version)
        if wanted:
            report = replace(
                report, cluster={**report.cluster, "chart_version": wanted.version, "values": wanted.values}
            )
        result = publish(self, report, options["report_dir"])
        if wanted is None or result.get("failed"):
            return {**result, "ansible_facts": {"_gpu_plan": {"go": False}}}

        go = not self.check_mode and (options["confirm"] or not schedule.turns)
        if not go and not self.check_mode:
            self.say(GO_AHEAD)
        if self._task.diff and wanted.changed and not go:
            result["diff"] = wanted.diff
        unserved = [node for node in nodes if not wanted.lands_on(node) or decisions.plugin_is_stuck(node, cluster)]
        has_work = bool(wanted.changed or schedule.turns or unserved)
        resumed = sum(plan.host.node in cluster.turns for plan in schedule.turns)
        places = {plan.host.name: place - resumed for place, plan in enumerate(schedule.turns)}

        def more(plan: NodePlan) -> dict[str, Any]:
            node = cluster.nodes.get(plan.host.node or "")
            return {
                "batch": max(places.get(plan.host.name, 0) // schedule.limit, -1),
                "goal_of_turn": {"resources": plan.resources},
                "goal": {"resources": plan.host.expected_resources, "gpus": len(own_gpus(plan.host))},
                "needs_label": node is not None and not wanted.lands_on(node),
                "plugin_is_stuck": node is not None and decisions.plugin_is_stuck(node, cluster),
            }

        steps = {**schedule.steps(go, report.findings, deadline, more), "daemonset": wanted.daemonset.title}
        return {**result, "changed": has_work and self.check_mode, "ansible_facts": {"_gpu_plan": steps}}

    def _deploy(self, settings: Settings, plan: dict[str, Any]) -> dict[str, Any]:
        api = self.connect_to_change()
        nodes = [read_node(api, plan["hosts"][host]["node"]) for host in plan["queue"]]
        wanted = plan_plugin(api, self.helm(api), settings, nodes, self.this_run.folder)
        if wanted.changed:
            deploy(api, self.helm(api), settings, wanted)
        return {"changed": wanted.changed, **({"diff": wanted.diff} if wanted.changed and self._task.diff else {})}

    def _prove(self, options: dict[str, Any]) -> dict[str, Any]:
        api, step = self.connect_to_change(), options["plan"]["hosts"][options["host"]]
        name, goal = step["node"], Goal(**step["goal"])
        earlier = self.this_run.outcome(name)
        if name in read_turns(api) or (step["takes_turn"] and "in-service" not in earlier.get("timeline", {})):
            return {}  # its runtime is still to come
        service = Service(api, name, shared.timeouts(options["proof"]), shared.probe(api, options["proof"], self.say))
        if step["needs_label"]:
            update_node(api, name, {label.GPU_PRESENT: "true"})
        if step["plugin_is_stuck"]:
            service.restart_plugin()
        namespace, _slash, daemonset = options["plan"]["daemonset"].partition("/")
        wait_for_rollout(api, namespace, daemonset, name, service.timeouts.timeout)
        self.this_run.note(name, status=service.prove_serving(goal), driver=step["driver"])
        return {"changed": step["needs_label"] or step["plugin_is_stuck"]}
