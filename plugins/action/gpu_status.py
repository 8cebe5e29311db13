# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads where the fleet stands, and reports it."""

from __future__ import annotations

import time
from typing import Any

from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.command_line import CommandLine
from ..plugin_utils.ansible.publish import publish
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.model.hosts import match_nodes
from ..plugin_utils.model.lookup import names
from ..plugin_utils.reports import Report
from ..plugin_utils.status.metrics import status_metrics
from ..plugin_utils.status.reading import read_status
from ..plugin_utils.status.report import failed_report, status_report

_RETRY_SECONDS = 3


class ActionModule(ClusterAction):
    MODULE = "gpu_status"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        try:
            report = self._report(names(options["skip_nodes"]))
        except ClusterError as error:
            report = failed_report(str(error))  # the last run's metrics must not stay
        result = publish(self, report, options["report_dir"], metrics=status_metrics)
        return result if result.get("failed") else {**result, "next_playbook": report.cluster["next"]["playbook"]}

    def _report(self, skipped: tuple[str, ...]) -> Report:
        reading, command = read_status(self.connect(_RETRY_SECONDS)), CommandLine.of_this_run()
        hosts = match_nodes(self.hosts({"name": name} for name in skipped), reading.nodes)
        return status_report(
            reading,
            now=time.time(),
            set_aside={*skipped, *(host.node for host in hosts if host.node)},
            given=self.input_findings(),
            command=lambda step: str(command.for_playbook(step.playbook, plan_only=step.changes)),
        )
