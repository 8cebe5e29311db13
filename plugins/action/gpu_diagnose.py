# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the cluster, inspects the pods in trouble, and reports the diagnosis."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import replace
from typing import Any

from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.publish import publish
from ..plugin_utils.cluster.survey import read_cluster
from ..plugin_utils.diagnosis import diagnose
from ..plugin_utils.diagnosis.metrics import diagnosis_metrics
from ..plugin_utils.diagnosis.pod_evidence import with_pod_evidence
from ..plugin_utils.diagnosis.report import build_report, bundle_members, errors_by_host
from ..plugin_utils.diagnosis.view import ClusterView
from ..plugin_utils.kube.errors import ApiError, ClusterError
from ..plugin_utils.model.hosts import Host, match_nodes
from ..plugin_utils.model.lookup import names
from ..plugin_utils.reports import write_bundle
from ..plugin_utils.state import lease

_RETRY_SECONDS = 3


class ActionModule(ClusterAction):
    MODULE = "gpu_diagnose"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        view = ClusterView(
            now=time.time(),
            hosts=tuple(self.hosts(options["hosts"])),
            only_hosts=options["only_hosts"],
            set_aside=names(options["skip_nodes"]),
            stuck_after=options["stuck_after"],
        )
        if options["read_cluster"] and self._cluster_is_configured():
            view = self._with_cluster(view)
        else:
            view = _with_hosts(view, [replace(host, node=None) for host in view.hosts])
        report = replace(build_report(view, [*self.judged_input(options), *diagnose(view)]), origin=self.origin)
        result = publish(self, report, options["report_dir"], ends=options["fail"], metrics=diagnosis_metrics)
        if not options["fail"]:
            result["host_errors"], result["other_errors"] = errors_by_host(view, report.findings)
        if options["bundle"]:
            result["bundle"] = write_bundle(report, options["report_dir"], bundle_members(view))
            self.say(f"Support bundle: {result['bundle']}")
        return result

    def _cluster_is_configured(self) -> bool:
        named = self.access.kubeconfig or self.access.context or self.access.host or os.environ.get("KUBECONFIG")
        found = "KUBERNETES_SERVICE_HOST" in os.environ or os.path.exists(os.path.expanduser("~/.kube/config"))
        return bool(named or found)

    def _with_cluster(self, view: ClusterView) -> ClusterView:
        try:
            api = self.connect(_RETRY_SECONDS)
            cluster = read_cluster(api)
        except ClusterError as error:
            return _with_hosts(
                replace(view, cluster_error=str(error)), [replace(host, node=None) for host in view.hosts]
            )
        view = _with_hosts(replace(view, cluster=cluster, now=time.time()), match_nodes(view.hosts, cluster.nodes))
        with contextlib.suppress(ApiError):  # an account that only views may not see it
            view = replace(view, run_at_work=lease.holder(api) is not None)
        return with_pod_evidence(api, view)


def _with_hosts(view: ClusterView, hosts: list[Host]) -> ClusterView:
    """A name in `set_aside` can be a host's or a Node's, and leaves out both."""
    aside = [host for host in hosts if {host.name, host.node} & set(view.set_aside)]
    every_name = {*view.set_aside, *(name for host in aside for name in (host.name, host.node) if name)}
    kept = tuple(host for host in hosts if host.name not in every_name)
    return replace(view, hosts=kept, set_aside=tuple(sorted(every_name)))
