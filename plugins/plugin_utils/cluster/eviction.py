# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which pods a drain moves, and which of them need the user's consent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..kube.label_selector import parse_selector
from ..model.jobs import Job
from ..model.selectors import selects
from ..model.workloads import Budget, Pod
from ..state import labels as label

_STATELESS = ("gpu-operator", "nvidia-cuda-validator", "nvidia-device-plugin-validator", "node-feature-discovery")


@dataclass(frozen=True)
class DrainPolicy:
    delete_bare_pods: bool = False
    delete_emptydir_data: bool = False
    timeout: int = 600
    wait_for_jobs: str = ""  # a label selector
    wait_for_jobs_timeout: int = 3600


def pods_to_evict(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if not (pod.finished or pod.mirror or pod.operand or pod.owner_kind == "DaemonSet")]


def _at_stake(pod: Pod) -> bool:
    """Our probes, the operator, its validators, NFD and pods that are going anyway lose nothing."""
    stateless = pod.labels.get("app") in _STATELESS or pod.labels.get("app.kubernetes.io/name") in _STATELESS
    return not (pod.deleted or label.PROBE in pod.labels or stateless)


def bare_pods(pods: Iterable[Pod], jobs: Mapping[str, Job]) -> list[Pod]:
    """Those that nothing is known to recreate, once all of these are evicted."""
    evicted = [pod for pod in pods_to_evict(pods) if _at_stake(pod)]
    per_job = Counter(f"{pod.namespace}/{pod.owner_name}" for pod in evicted if pod.owner_kind == "Job")

    def comes_back(pod: Pod) -> bool:
        title = f"{pod.namespace}/{pod.owner_name}"
        if pod.owner_kind == "Job":
            return title in jobs and jobs[title].replaces(pod, per_job[title])
        # A workflow's or a training operator's step is retried only if its own object says so.
        return bool(pod.owner_kind) and not pod.runs_once

    return [pod for pod in evicted if not comes_back(pod)]


def awaited_pods(pods: Iterable[Pod], selector: str) -> list[Pod]:
    awaited = parse_selector(selector)
    return [pod for pod in pods_to_evict(pods) if selects(awaited, pod.labels)]


def not_awaited(pods: Iterable[Pod], selector: str) -> list[Pod]:
    """Without those that finish before the drain begins."""
    awaited = parse_selector(selector)
    return [pod for pod in pods if not selects(awaited, pod.labels)]


def pods_with_local_data(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods_to_evict(pods) if _at_stake(pod) and pod.empty_dirs]


def guarded_pods(budget: Budget, pods: Iterable[Pod]) -> list[Pod]:
    """The pods whose eviction this budget has a say in."""
    return [
        pod
        for pod in pods_to_evict(pods)
        if pod.namespace == budget.namespace
        and selects(budget.selector, pod.labels)
        and pod.phase != "Pending"
        and not pod.deleted
        and (pod.ready or not budget.evicts_unhealthy)
    ]


def staying_pods(pods: Iterable[Pod]) -> list[Pod]:
    """Those that neither a drain nor the operator takes off the node."""
    return [pod for pod in pods if (pod.mirror or pod.owner_kind == "DaemonSet") and not (pod.finished or pod.operand)]
