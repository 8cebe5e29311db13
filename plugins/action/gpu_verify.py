# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Verifies nodes that are in service, and runs the user's own checks."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.publish import publish
from ..plugin_utils.cluster.survey import read_whole_cluster
from ..plugin_utils.engine.gates import run_checks
from ..plugin_utils.engine.settings import ProofSettings
from ..plugin_utils.engine.verification import verify_serving
from ..plugin_utils.model.hosts import match_nodes, without
from ..plugin_utils.model.lookup import names
from ..plugin_utils.reports import Report


class ActionModule(ClusterAction):
    MODULE = "gpu_verify"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        api = self.connect()
        cluster = read_whole_cluster(api)
        matched = match_nodes(self.hosts(options["hosts"]), cluster.nodes)
        hosts = without(matched, names(options["skip_nodes"]))
        probe = None if self.check_mode else ProofSettings.from_options(options["proof"]).probe(api, self.say)
        rows, findings = verify_serving(api, cluster, hosts, probe, open_only=True)
        checks = run_checks(api, options["checks"])
        summary = {
            "left_out": sorted(set(cluster.gpu_nodes) - {host.node for host in hosts}),
            "checks_passed": [check.title for check in checks.passed],
        }
        unseen = [f"The host {host.name}: {host.error}" for host in hosts if host.error]
        findings += [*checks.findings, *self.judged_input(options)]
        return publish(self, Report("verify", findings, rows, summary, unseen), options["report_dir"])
