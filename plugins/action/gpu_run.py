# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The bookkeeping of a rolling run: its lease, who may start, what failed, and the report."""

from __future__ import annotations

import time
from typing import Any

from ..plugin_utils.ansible import options as shared
from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.publish import CONTINUE, publish
from ..plugin_utils.checks import run_kinds as kinds
from ..plugin_utils.cluster.node_update import update_node
from ..plugin_utils.engine.rows import outcome_row
from ..plugin_utils.engine.turn_taking import keep_drained
from ..plugin_utils.engine.verification import check_findings
from ..plugin_utils.kube import paths
from ..plugin_utils.kube.api import Api
from ..plugin_utils.kube.redaction import redact_text
from ..plugin_utils.model.finding import Finding
from ..plugin_utils.model.node import Node
from ..plugin_utils.reports import Report
from ..plugin_utils.state import labels as label
from ..plugin_utils.state.record import load_cluster_record
from ..plugin_utils.state.turns import read_turns

_GOAL = {"migrate": label.DONE, "rollback": label.PENDING}
_UNDO = "-e gpu_repair_rollback=true"


class ActionModule(ClusterAction):
    MODULE = "gpu_run"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        steps = {
            "started": self._start,
            "admitted": self._admit,
            "still-drained": self._keep_drained,
            "failed": self._fail,
            "ended": self._end,
        }
        return steps[options["state"]](options)

    def _start(self, options: dict[str, Any]) -> dict[str, Any]:
        if not self.check_mode:
            self.start_run(options["wait"])
        return {}

    def _keep_drained(self, options: dict[str, Any]) -> dict[str, Any]:
        api = self.connect_to_change()
        keep_drained(api, options["node"], options["node_uid"], shared.pace(api, options["pace"]), self.say)
        return {}

    def _admit(self, options: dict[str, Any]) -> dict[str, Any]:
        reason = ""
        if options["in_flight"]:
            pass  # stopping it would only leave it out of service
        elif failed := self.this_run.failed_node(self.task_vars.get("ansible_play_batch", ())):
            reason = f"the run stopped at {failed}"
        elif options["deadline"] and time.time() >= options["deadline"]:
            reason = "gpu_stop_after has passed"
        if reason:
            self.this_run.note(options["node"], status="waiting", reason=reason)
        else:
            self.this_run.admit(options["node"], self.task_vars["inventory_hostname"])
        return {"admitted": not reason}

    def _fail(self, options: dict[str, Any]) -> dict[str, Any]:
        earlier = self.this_run.outcome(options["node"]).get("error")
        cause = redact_text("\n".join(filter(None, (earlier, options["cause"] or "The step gave no message."))))
        self.this_run.note(options["node"], status="failed", reason=cause.splitlines()[0], error=cause)
        api = self.connect_to_change()
        node = api.find(f"{paths.NODES}/{options['node']}")
        if node and options["node"] in read_turns(api):  # someone may have opened it, and its host may be half changed
            update_node(api, options["node"], cordoned=True)
        return {"out_of_service": node is not None and Node.parse(node).phase in label.OUT_OF_SERVICE}

    def _end(self, options: dict[str, Any]) -> dict[str, Any]:
        api, plan, operation = self.connect_to_change(), options["plan"], options["operation"]
        nodes = {node.name: node for node in map(Node.parse, api.items(paths.NODES))}
        rows, findings = [], [*map(Finding.parse, plan["warnings"]), *_waiting(api, nodes, operation)]
        for host, step in plan["hosts"].items():
            outcome, node = self.this_run.outcome(step["node"]), nodes.get(step["node"])
            rows.append(outcome_row(step, outcome, node))
            if outcome.get("error") or outcome.get("status") == "interrupted":
                findings.append(_failure(operation, host, step["node"], node, outcome.get("error")))
        self.this_run.release_lease(api)
        if not self.this_run.failed_node():
            findings += check_findings(api, options["checks"])
        report = Report(operation, findings, rows, {"total_gpu_count": plan["total_gpu_count"]})
        return publish(self, report, options["report_dir"])


def _failure(operation: str, host: str, name: str, node: Node | None, error: str | None) -> Finding:
    first, *rest = (error or "The host became unreachable.").splitlines()
    phase = f", in the phase {node.phase}" if node and node.phase else ""
    state = f"It is {'cordoned' if node.cordoned else 'in service'}{phase}." if node else ""
    fix = f"{state} {CONTINUE}"
    if operation == "migrate":
        fix += f"\nTo roll back, run `rollback` with the same options, and with --limit {host}."
    if operation == "repair":
        fix += f"\nTo undo a change of version, add --limit {host} {_UNDO}."
    return Finding(kinds.NODE_FAILED.id, kinds.NODE_FAILED.severity, name, first, tuple(rest), fix.strip())


def _waiting(api: Api, nodes: dict[str, Node], operation: str) -> list[Finding]:
    if operation not in _GOAL:
        return []
    others = [f"{name}: {node.phase}" for name, node in nodes.items() if node.phase not in (None, _GOAL[operation])]
    if others:
        return [kinds.NODES_WAITING(None, evidence=others)]
    if operation == "rollback" and load_cluster_record(api):
        return [kinds.OPERATOR_KEPT(None)]
    return []
