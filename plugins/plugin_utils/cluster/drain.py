# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Emptying a node through the Eviction API. It never reports success while a pod remains."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from itertools import chain

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ApiError, ClusterError, DeadlineError
from ..model.node import Node
from ..model.selectors import can_run
from ..model.workloads import Pod
from ..state import labels as label
from ..state.turns import read_turns
from . import controller
from .eviction import DrainPolicy, bare_pods, pods_to_evict, pods_with_local_data
from .node_update import read_pods_on
from .survey import read_jobs
from .waiting import states

_RETRY_SECONDS = 2


class CalledOff(ClusterError):
    """The drain hasn't begun, and won't in this run."""


def drain(
    api: Api,
    node: str,
    policy: DrainPolicy,
    say: Callable[[str], None],
    limit: int = 1,
    set_aside: Collection[str] = (),
    objection: Callable[[bool], str] = lambda _busy: "",
) -> None:
    """Evicts the pods of a cordoned node. `limit` nodes may be out at once, beside those that are set aside.

    Until the first eviction, `objection` can call it off. It is told whether awaited pods still run.
    """
    if policy.wait_for_jobs:
        _wait_for_jobs(api, node, policy, say, objection)
    if reason := objection(False):
        raise CalledOff(reason)
    staying: set[str] = set()
    refusals: dict[str, str] = {}
    next_try: dict[str, float] = {}
    remaining: list[Pod] = []
    for items in states(api, paths.of("pods"), policy.timeout, _RETRY_SECONDS, fieldSelector=f"spec.nodeName={node}"):
        specs = {item["metadata"]["uid"]: item["spec"] for item in items}
        pods = [pod for pod in pods_to_evict(map(Pod.parse, items)) if pod.uid not in staying]
        due = [pod for pod in pods if not pod.deleted and time.monotonic() >= next_try.get(pod.uid, 0)]
        # Asked before each try: while a budget holds the pod, another drain may cordon the last other node.
        for pod in filter(_hands_nodes_over, due):
            out = {node, *read_turns(api)}
            if not _fits_elsewhere(api, specs[pod.uid], out, max(0, limit - len(out - set(set_aside)))):
                staying.add(pod.uid)
        remaining = [pod for pod in pods if pod.uid not in staying]
        if not remaining:
            return
        _require_consent(api, node, remaining, policy)
        for pod in due:
            if pod.uid in staying:
                continue
            next_try[pod.uid] = time.monotonic() + _RETRY_SECONDS - 0.1
            refusal = _evict(api, pod)
            if refusal and pod.uid not in refusals:
                say(f"{node}: waiting to evict {pod.title}: {refusal}")
            refusals[pod.uid] = refusal
    causes = "".join(f"\n  {pod.title}: {refusals.get(pod.uid) or 'still terminating'}" for pod in remaining)
    raise DeadlineError(f"{node} isn't drained after {policy.timeout} s (gpu_drain_timeout):{causes}")


def is_drained(api: Api, node: str) -> bool:
    """Whether no pod is left that a drain must move."""
    pods = pods_to_evict(read_pods_on(api, node))
    return all(_hands_nodes_over(pod) or label.PROBE in pod.labels for pod in pods)


def _wait_for_jobs(
    api: Api, node: str, policy: DrainPolicy, say: Callable[[str], None], objection: Callable[[bool], str]
) -> None:
    query: Object = {"fieldSelector": f"spec.nodeName={node}", "labelSelector": policy.wait_for_jobs}
    running = ""
    for items in states(api, paths.of("pods"), policy.wait_for_jobs_timeout, **query):
        before, running = running, ", ".join(sorted(pod.title for pod in pods_to_evict(map(Pod.parse, items))))
        if not running:
            return
        if reason := objection(True):
            raise CalledOff(reason)
        if running != before:
            say(f"{node}: waiting for {running} to finish")
    raise CalledOff(
        f"{running} on {node} hasn't finished in {policy.wait_for_jobs_timeout} s (gpu_wait_for_jobs_timeout)"
    )


def _require_consent(api: Api, node: str, pods: list[Pod], policy: DrainPolicy) -> None:
    """Asked again here, since pods may have come after the plan."""

    def bare(pods: Iterable[Pod]) -> list[Pod]:
        return bare_pods(pods, read_jobs(api, pods))

    losses = (
        (policy.delete_bare_pods, bare, "no controller would recreate", "gpu_delete_bare_pods"),
        (policy.delete_emptydir_data, pods_with_local_data, "would lose emptyDir data:", "gpu_delete_emptydir_data"),
    )
    for consent, find, loss, variable in losses:
        found = [] if consent else find(pods)
        if found:
            titles = ", ".join(pod.title for pod in found)
            raise ClusterError(f"Draining {node} is refused: {loss} {titles}. Move them, or set {variable}=true.")


def _evict(api: Api, pod: Pod) -> str:
    """Why not, if a disruption budget says no for now."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    try:
        api.create(paths.of("pods", pod.namespace, pod.name) + "/eviction", eviction)
    except ApiError as error:
        if error.status == 429:
            return str(error).partition(": ")[2]
        if error.status not in (404, 409):
            raise
    return ""


def _fits_elsewhere(api: Api, pod_spec: Object, out: Collection[str], may_follow: int) -> bool:
    """Whether a node is left for the pod even if `may_follow` more are cordoned before it has been scheduled."""
    query = {
        "fieldSelector": ",".join(["spec.unschedulable=false", *(f"metadata.name!={name}" for name in out)]),
        "labelSelector": ",".join(f"{name}={value}" for name, value in pod_spec.get("nodeSelector", {}).items()),
    }
    fitting = set()
    # Mostly the first few nodes fit, and the rest needn't be read.
    for raw in chain(api.get(paths.NODES, limit=may_follow + 1, **query)["items"], api.items(paths.NODES, **query)):
        if can_run(pod_spec, node := Node.parse(raw)):
            fitting.add(node.name)
        if len(fitting) > may_follow:
            return True
    return False


def _hands_nodes_over(pod: Pod) -> bool:
    """With no other node to go to, evicting these would leave nobody to bring this one back."""
    is_nfd = pod.labels.get("app.kubernetes.io/name") in ("node-feature-discovery", "nfd")
    is_dns = pod.labels.get("k8s-app") == "kube-dns"  # the driver pod downloads the kernel's headers
    return pod.labels.get("app") == controller.APP or is_nfd or is_dns
