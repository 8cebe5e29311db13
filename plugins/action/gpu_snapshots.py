# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Decides whose rollback snapshots may go, and notes it in their records."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.publish import GO_AHEAD, publish
from ..plugin_utils.checks import run_kinds as kinds
from ..plugin_utils.checks.access import check_identity
from ..plugin_utils.checks.catalogue import apply_waivers
from ..plugin_utils.cluster.node_update import update_node
from ..plugin_utils.cluster.survey import read_whole_cluster
from ..plugin_utils.engine.fleet import nodes_out
from ..plugin_utils.engine.guards import check_skip_list
from ..plugin_utils.engine.settings import ProofSettings
from ..plugin_utils.engine.verification import verify_serving
from ..plugin_utils.model.finding import ERROR
from ..plugin_utils.model.hosts import match_nodes, without
from ..plugin_utils.model.lookup import names
from ..plugin_utils.reports import NodeRow, Report
from ..plugin_utils.state.labels import Phase


class ActionModule(ClusterAction):
    MODULE = "gpu_snapshots"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        acting = options["confirm"] and not self.check_mode
        api = self.connect_to_change() if acting else self.connect()
        cluster = read_whole_cluster(api)
        hosts = without(match_nodes(self.hosts(options["hosts"]), cluster.nodes), names(options["skip_nodes"]))
        holders = [host for host in hosts if host.facts.snapshot or host.facts.snapshot_paths]
        out = nodes_out(cluster)
        findings = [
            kinds.SNAPSHOT_NEEDED(host.node or host.name) for host in holders if not host.node or host.node in out
        ]
        findings += [
            kinds.SNAPSHOT_UNSEEN(host.node or host.name, evidence=[host.error]) for host in hosts if host.error
        ]
        findings += [found for host in holders if host.node for found in check_identity(host, cluster)]
        findings += check_skip_list(names(options["skip_nodes"]), {*cluster.nodes, *self.inventory})
        if not findings:
            proof = ProofSettings.from_options(options["proof"])
            usable = [host for host in holders if host.facts.snapshot]  # without its manifest it is no way back
            _rows, failures = verify_serving(
                api, cluster, usable, proof.probe(api, self.say) if acting else None, False
            )
            unproven = (kinds.SNAPSHOT_UNPROVEN(found.node, "", [found.summary, *found.evidence]) for found in failures)
            findings = apply_waivers(unproven, proof.waive)
        findings += self.judged_input(options)
        refused = any(found.severity == ERROR for found in findings)
        acting = acting and not refused
        for node in (cluster.nodes[host.node] for host in hosts if acting and host.node):
            if node.phase == Phase.DONE and node.record and node.record.way_back:
                update_node(api, node.name, record=replace(node.record, way_back=False))
        rows = [
            NodeRow(host.node or host.name, "discarded" if acting else "discard", snapshot=not acting)
            for host in holders
        ]
        report = Report("discard_snapshots", findings, rows)
        result = publish(self, report, options["report_dir"], keep=acting and bool(holders))
        if holders and not acting and not refused:
            self.say(GO_AHEAD)
        self.this_run.release_lease(lambda: api)
        return {**result, "changed": bool(holders) and self.check_mode, "hosts": [h.name for h in holders if acting]}
