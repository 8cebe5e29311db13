# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether another tool manages what a run would change, and would change it back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..cluster import owners
from ..kube.api import Object
from ..kube.values import lookup
from ..model.finding import OPERATOR, PLUGIN, WARNING, Finding
from ..model.workloads import release_of
from .catalogue import declare

GITOPS = declare(
    "gitops-managed",
    "A controller keeps this object in line with a source of its own, and we can't see whether it is paused.",
    "Pause it for the run, and copy the change to its source before it resumes. Then waive this refusal.",
    layer=PLUGIN,
    waivable=True,
    harmless="You have paused the owner, so it reverts nothing until you let it.",
)
NOT_PAUSED = declare(
    "gitops-not-paused",
    "A controller keeps this object in line with a source of its own, and would revert our change.",
    "Pause it for the run, and copy the change to its source before it resumes.",
    layer=PLUGIN,
)
NOT_HELMS = declare(
    "policy-not-helms",
    "No Helm release owns the ClusterPolicy. Whatever applied it may put the old version back, on all nodes at once.",
    "Stop that for the run, and set the same version in its source.",
    layer=OPERATOR,
    waivable=True,
)

POLICY = "the ClusterPolicy"
Find = Callable[[tuple[str, str], str], Sequence[Object] | None]

_ARGO = "argocd.argoproj.io/"
_COPY = "copy the change to its source before it resumes"


@dataclass(frozen=True)
class Owner:
    controller: str
    evidence: str
    how_to_pause: str
    paused: bool | None = None  # None: its own object can't be read


def check_owners(changes: Mapping[str, Object], find: Find) -> Iterator[Finding]:
    for title, raw in changes.items():
        owner = _argo(raw, find) or _flux(raw, find) or _fleet(raw) or _helm_chart(raw, find)
        if owner is None:
            if title == POLICY and release_of(raw) is None:
                yield NOT_HELMS(
                    None, evidence=[f"{raw['metadata']['name']} has no annotation meta.helm.sh/release-name"]
                )
        elif owner.paused:
            summary = f"{owner.controller} manages {title}, and is paused."
            yield GITOPS(None, summary, [owner.evidence], fix=f"{_COPY.capitalize()}.", severity=WARNING)
        else:
            summary = f"{owner.controller} manages {title}, and would revert our change to it."
            fix = f"{owner.how_to_pause}, and {_COPY}."
            if owner.paused is None:
                yield GITOPS(
                    None, summary, [owner.evidence], fix=f"{fix} We can't see that, so then waive this refusal."
                )
            else:
                yield NOT_PAUSED(None, summary, [owner.evidence], fix=fix)


def _marks(raw: Object) -> dict[str, str]:
    return {**lookup(raw, "metadata.labels", {}), **lookup(raw, "metadata.annotations", {})}


def _all_paused(found: Sequence[Object] | None, namespace: str, is_paused: Callable[[Object], bool]) -> bool | None:
    fitting = [each for each in found or () if namespace in ("", each["metadata"].get("namespace"))]
    return all(map(is_paused, fitting)) if fitting else None


def _argo(raw: Object, find: Find) -> Owner | None:
    marks = _marks(raw)
    managers = [entry.get("manager", "") for entry in lookup(raw, "metadata.managedFields", ())]
    keys = [f"{_ARGO}tracking-id", f"{_ARGO}instance"]
    if any(
        manager.startswith("argocd-") for manager in managers
    ):  # before 3.0, its only mark is one that Helm sets too
        keys.append("app.kubernetes.io/instance")
    key = next((key for key in keys if key in marks), None)
    if key is None:
        return None
    namespace, _, name = marks[key].partition(":")[0].rpartition("_")
    how = f"Give its Application the annotation {_ARGO}skip-reconcile=true, or turn off the automated sync"
    return Owner(
        "Argo CD", f"{key}: {marks[key]}", how, _all_paused(find(owners.APPLICATIONS, name), namespace, _rests)
    )


def _rests(application: Object) -> bool:
    if _marks(application).get(f"{_ARGO}skip-reconcile") == "true":
        return True
    automated = lookup(application, "spec.syncPolicy", {}).get("automated")
    # An ApplicationSet would switch the automated sync on again.
    generated = any(ref["kind"] == "ApplicationSet" for ref in lookup(application, "metadata.ownerReferences", ()))
    return not generated and (automated is None or automated.get("enabled") is False)


def _flux(raw: Object, find: Find) -> Owner | None:
    marks = _marks(raw)
    for kind, word in ((owners.HELM_RELEASES, "helmrelease"), (owners.KUSTOMIZATIONS, "kustomization")):
        if name := marks.get(f"{kind[0]}/name"):
            namespace = marks.get(f"{kind[0]}/namespace", "")
            paused = _all_paused(find(kind, name), namespace, lambda found: bool(lookup(found, "spec.suspend")))
            return Owner("Flux", f"{kind[0]}/name: {name}", f"Run flux suspend {word} for it", paused)
    return None


def _fleet(raw: Object) -> Owner | None:
    key = "objectset.rio.cattle.io/hash"
    controller, how = "Fleet or the manifests folder of k3s or RKE2", "Pause the bundle or skip the file"
    return Owner(controller, f"{key}: {_marks(raw)[key]}", how) if key in _marks(raw) else None


def _helm_chart(raw: Object, find: Find) -> Owner | None:
    """It leaves no mark. Its release has its name, in its target namespace."""
    release = release_of(raw)
    if release is None:
        return None
    namespace, name = release
    found, unmanaged = find(owners.HELM_CHARTS, name), "helmcharts.helm.cattle.io/unmanaged"
    how = f"Give the HelmChart the annotation {unmanaged}"
    if found is None:
        return Owner("A HelmChart of k3s or RKE2 perhaps", "The account may not list helmcharts.helm.cattle.io", how)
    for chart in found:
        if (lookup(chart, "spec.targetNamespace") or chart["metadata"]["namespace"]) == namespace:
            title = f"HelmChart {chart['metadata']['namespace']}/{name}"
            return Owner("A HelmChart of k3s or RKE2", title, how, unmanaged in _marks(chart))
    return None
