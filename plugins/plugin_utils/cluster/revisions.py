# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a DaemonSet's pods are what it would make now, wherever it would put them."""

from __future__ import annotations

from collections.abc import Iterable

from ..kube import paths
from ..kube.api import Api, Object
from ..model.workloads import DaemonSet, Pod
from .waiting import wait_until_observed

HASH = "controller-revision-hash"
PLACEMENT = ("affinity", "nodeSelector", "tolerations")


def without_placement(template: Object) -> Object:
    """What a pod runs. A change to the rest is no reason to restart it."""
    metadata = template.get("metadata") or {}
    spec = {key: value for key, value in template["spec"].items() if key not in PLACEMENT}
    return {"labels": metadata.get("labels"), "annotations": metadata.get("annotations") or {}, "spec": spec}


def outdated_pods(api: Api, daemonset: DaemonSet, pods: Iterable[Pod]) -> list[Pod]:
    current = _current_revisions(api, daemonset)
    return [pod for pod in pods if daemonset.owns(pod) and not pod.deleted and pod.labels.get(HASH) not in current]


def adopt_pods(api: Api, namespace: str, name: str) -> None:
    """Marks the pods that differ only in their placement as the newest, so that no rolling update restarts them."""
    daemonset = wait_until_observed(api, namespace, name)
    *older, newest = _current_revisions(api, daemonset)
    for pod in filter(daemonset.owns, map(Pod.parse, api.items(paths.of("pods", namespace)) if older else ())):
        if pod.labels.get(HASH) in older:
            api.patch(paths.of("pods", namespace, pod.name), {"metadata": {"labels": {HASH: newest}}})


def _current_revisions(api: Api, daemonset: DaemonSet) -> list[str]:
    """Their hashes, oldest first."""
    uid, now = daemonset.raw["metadata"]["uid"], without_placement(daemonset.raw["spec"]["template"])
    revisions = sorted(api.items(paths.of("controllerrevisions", daemonset.namespace)), key=lambda r: r["revision"])
    return [
        revision["metadata"]["labels"][HASH]
        for revision in revisions
        if any(owner["uid"] == uid for owner in revision["metadata"].get("ownerReferences", ()))
        and without_placement(revision["data"]["spec"]["template"]) == now
    ]
