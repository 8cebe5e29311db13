# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Waiting until the operator has turned a change into DaemonSets. Its objects have no field that says so."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ..cluster.evidence import explain
from ..cluster.waiting import states
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import DeadlineError
from ..kube.values import lookup
from ..model.workloads import DaemonSet, Pod
from .drivers import POLICY, Operands, Sources, read_sources, template_version, title

_QUIET_SECONDS = 1.5
_QUIET_AFTER_START = 5  # a new operator renders every DaemonSet again, one after the other
_LIKELY_SECONDS = 10  # for a change that we expect, and can't be sure of
_OPERATOR = "app=gpu-operator"
_STALLED = ("ReconcileFailed", "ConflictingNodeSelector")  # other errors only say that a pod isn't ready yet


def wait_for_new_operator(api: Api, namespace: str, timeout: float) -> None:
    """Until then, the old one renders the new ClusterPolicy from its own old templates."""
    pods: list[Pod] = []
    for items in states(api, paths.of("pods", namespace), timeout, 1, labelSelector=_OPERATOR):
        pods = [pod for pod in map(Pod.parse, items) if not pod.finished]
        deployments = (d for d in api.items(paths.of("deployments", namespace)) if _is_operator(d))
        if all(pod.serving for pod in pods) and all(map(_rolled_out, deployments)) and _leads(api, namespace, pods):
            return
    causes = (explain(api, pod) for pod in pods if not pod.ready)
    raise DeadlineError("\n".join([f"The new operator hasn't taken over in {timeout:.0f} s.", *causes]))


def _is_operator(deployment: Object) -> bool:
    return lookup(deployment, "spec.template.metadata.labels.app") == "gpu-operator"


def _rolled_out(deployment: Object) -> bool:
    status = deployment.get("status", {})
    counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")}
    seen = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    return seen and counts == {deployment["spec"]["replicas"]}


def _leads(api: Api, namespace: str, pods: Collection[Pod]) -> bool:
    """A leader's identity is its pod's name and a suffix. An operator without an election has no such Lease."""
    holders = (lease["spec"].get("holderIdentity") or "" for lease in api.items(paths.of("leases", namespace)))
    leaders = {holder.partition("_")[0] for holder in holders if holder.startswith("gpu-operator-")}
    return not leaders or any(pod.name in leaders for pod in pods)


@dataclass(frozen=True)
class Expected:
    before: Operands
    likely: Collection[str] = ()  # the sources whose DaemonSets should come to differ from those
    watched: Collection[str | None] = ()  # the sources that the operator must be at work on
    new_operator: bool = False


def wait_for_reconciliation(api: Api, namespace: str, timeout: float, expected: Expected) -> None:
    sources = read_sources(api)
    strategy = lookup(next(api.items(paths.CLUSTER_POLICIES), None), "spec.daemonsets.updateStrategy")
    started = quiet_since = time.monotonic()
    seen: dict[str, int] = {}
    complaints: list[str] = []
    for items in states(api, paths.of("daemonsets", namespace), timeout, 1):
        now = time.monotonic()
        daemonsets = Operands.of(map(DaemonSet, items)).daemonsets
        if (generations := _generations(daemonsets)) != seen:
            seen, quiet_since = generations, now
        complaints = [text for daemonset in daemonsets.values() for text in _lagging(daemonset, sources, strategy)]
        unchanged = seen.items() & _generations(expected.before.daemonsets).items()
        awaited = any(
            daemonsets[n].component == "driver" and daemonsets[n].group in expected.likely for n, _unused in unchanged
        )
        quiet = now - quiet_since >= (_QUIET_AFTER_START if expected.new_operator else _QUIET_SECONDS)
        if not complaints and quiet and not (awaited and now - started < _LIKELY_SECONDS):
            complaints = list(_stalled(api, namespace, expected.watched))
            if not complaints:
                return
    lines = [f"The operator hasn't carried out the change in {timeout:.0f} s.", *complaints, *_errors(api)]
    raise DeadlineError("\n".join(lines))


def _generations(daemonsets: dict[str, DaemonSet]) -> dict[str, int]:
    return {name: daemonset.raw["metadata"]["generation"] for name, daemonset in daemonsets.items()}


def _lagging(daemonset: DaemonSet, sources: Sources, strategy: str | None) -> Iterator[str]:
    if not daemonset.raw.get("status", {}).get("desiredNumberScheduled"):
        return  # the operator makes and deletes a driver DaemonSet without nodes over and over
    if not daemonset.observed:
        yield f"The DaemonSet controller hasn't seen the change to {daemonset.title}."
    elif daemonset.component == "driver" and daemonset.group not in sources:
        yield f"{daemonset.title} is still there."
    elif daemonset.component == "driver":
        wanted = sources.get(daemonset.group, {}).get("version")
        if wanted and template_version(daemonset) != wanted:
            yield f"{daemonset.title} has {template_version(daemonset)}, and {title(daemonset.group)} {wanted}."
    elif strategy == "OnDelete" and lookup(daemonset.raw, "spec.updateStrategy.type") != strategy:
        yield f"{daemonset.title} is as it was."


def _stalled(api: Api, namespace: str, watched: Collection[str | None]) -> Iterator[str]:
    """Quiet DaemonSets prove nothing while the operator can't render them."""
    if not watched:
        return
    for deployment in filter(_is_operator, api.items(paths.of("deployments", namespace))):
        if not lookup(deployment, "status.availableReplicas"):
            yield f"The operator isn't running: the Deployment {deployment['metadata']['name']} has no ready pod."
    for source, _name, condition in _error_conditions(api):
        if source in watched and condition.get("reason") in _STALLED:
            yield f"The operator can't work on {title(source)}."


def _errors(api: Api) -> Iterator[str]:
    for _source, name, condition in _error_conditions(api):
        yield f"{name}: {condition.get('reason')} {condition.get('message', '')}".strip()


def _error_conditions(api: Api) -> Iterator[tuple[str, str, Object]]:
    for path in (paths.CLUSTER_POLICIES, paths.NVIDIA_DRIVERS):
        for found in api.items(path):
            name = found["metadata"]["name"]
            for condition in lookup(found, "status.conditions", ()):
                if (condition["type"], condition["status"]) == ("Error", "True"):
                    yield POLICY if path == paths.CLUSTER_POLICIES else name, name, condition
