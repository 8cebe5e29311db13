# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the events and logs of the pods that a diagnosis suspects."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ..cluster.evidence import log_tail, pod_events
from ..kube.api import Api
from ..model.workloads import Pod
from .pod_selection import MAX_SUSPECTS, suspects
from .view import Scene, Testimony

_LOG_LINES = 40
_REQUESTS_AT_ONCE = 4


def with_testimony(api: Api, scene: Scene) -> Scene:
    api.patience = 0  # a log that can't be had is no reason to wait
    pods = suspects(scene)[:MAX_SUSPECTS]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return replace(scene, testimony=dict(pool.map(lambda pod: (pod.uid, _hear(api, pod)), pods)))


def _hear(api: Api, pod: Pod) -> Testimony:
    return Testimony(() if pod.ready else tuple(pod_events(api, pod)), tuple(log_tail(api, pod, _LOG_LINES)))
