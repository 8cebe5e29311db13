# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the cluster, hears the suspect pods, and reports the diagnosis."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from typing import Any

from ..plugin_utils.ansible.cluster_action import ClusterAction
from ..plugin_utils.ansible.options import names
from ..plugin_utils.ansible.publish import publish
from ..plugin_utils.cluster.survey import read_cluster
from ..plugin_utils.diagnosis import diagnose
from ..plugin_utils.diagnosis.pod_evidence import with_testimony
from ..plugin_utils.diagnosis.report import build_report, bundle_members
from ..plugin_utils.diagnosis.view import Scene
from ..plugin_utils.kube.errors import ClusterError
from ..plugin_utils.kube.redaction import HIDDEN
from ..plugin_utils.model.hosts import Host, match_nodes
from ..plugin_utils.reports import write_bundle

_PATIENCE_SECONDS = 3


class ActionModule(ClusterAction):
    MODULE = "gpu_diagnose"

    def execute(self, options: dict[str, Any]) -> dict[str, Any]:
        if options["stuck_after"] < 0:
            raise ClusterError(f"gpu_diagnose_stuck_after is {options['stuck_after']}. Give seconds, from 0 up.")
        scene = Scene(
            now=time.time(),
            hosts=tuple(map(Host.parse, options["hosts"])),
            only_hosts=options["only_hosts"],
            set_aside=names(options["skip_nodes"]),
            stuck_after=options["stuck_after"],
        )
        if options["read_cluster"] and self._cluster_is_configured():
            scene = self._with_cluster(scene)
        else:
            scene = _with_hosts(scene, [replace(host, node=None) for host in scene.hosts])
        report = build_report(scene, diagnose(scene))
        result = publish(self, report, options["report_dir"])
        if options["bundle"]:
            result["bundle"] = write_bundle(report, options["report_dir"], bundle_members(scene))
            self.say(f"Support bundle: {result['bundle']}")
        return result

    def _cluster_is_configured(self) -> bool:
        named = self.access.kubeconfig or self.access.context or self.access.host or os.environ.get("KUBECONFIG")
        found = "KUBERNETES_SERVICE_HOST" in os.environ or os.path.exists(os.path.expanduser("~/.kube/config"))
        return bool(named or found)

    def _with_cluster(self, scene: Scene) -> Scene:
        try:
            api = self.connect(_PATIENCE_SECONDS)
            cluster = read_cluster(api)
        except ClusterError as error:
            cause = str(error).replace(self.access.api_key, HIDDEN) if self.access.api_key else str(error)
            return _with_hosts(replace(scene, cluster_error=cause), [replace(host, node=None) for host in scene.hosts])
        scene = _with_hosts(replace(scene, cluster=cluster, now=time.time()), match_nodes(scene.hosts, cluster.nodes))
        return with_testimony(api, scene)


def _with_hosts(scene: Scene, hosts: list[Host]) -> Scene:
    """A name in `set_aside` can be a host's or a Node's, and leaves out both."""
    aside = [host for host in hosts if {host.name, host.node} & set(scene.set_aside)]
    every_name = {*scene.set_aside, *(name for host in aside for name in (host.name, host.node) if name)}
    kept = tuple(host for host in hosts if host.name not in every_name)
    return replace(scene, hosts=kept, set_aside=tuple(sorted(every_name)))
