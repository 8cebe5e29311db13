# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the events and logs of the pods that a diagnosis inspects."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ..cluster.evidence import log_tail, pod_events, redacted
from ..kube.api import Api
from ..model.workloads import Pod
from .pod_selection import MAX_INSPECTED, pods_to_inspect
from .view import ClusterView, PodEvidence

_REQUESTS_AT_ONCE = 4


def with_pod_evidence(api: Api, view: ClusterView) -> ClusterView:
    api.retry_seconds = 0  # a log that can't be had is no reason to wait
    pods = pods_to_inspect(view)[:MAX_INSPECTED]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return replace(view, pod_evidence=dict(pool.map(lambda pod: (pod.uid, _read(api, pod)), pods)))


def _read(api: Api, pod: Pod) -> PodEvidence:
    events, log = [] if pod.ready else pod_events(api, pod), log_tail(api, pod)
    return PodEvidence(tuple(redacted(events)), tuple(redacted(log)), PodEvidence(tuple(events), tuple(log)))
