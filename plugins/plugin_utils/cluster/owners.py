# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The one reader of ownership: from an object's marks, and from the objects with which GitOps controllers work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import ApiError
from ..kube.values import lookup
from ..model.owner import HELM, MANIFESTS, OLM, POLICY, Owner, title_of
from ..model.workloads import DaemonSet, release_of

T = TypeVar("T")
Kind = tuple[str, str]  # a group and a plural
Identity = tuple[str, ...]  # a group, a kind, a namespace and a name

APPLICATIONS = ("argoproj.io", "applications")
HELM_RELEASES = ("helm.toolkit.fluxcd.io", "helmreleases")
KUSTOMIZATIONS = ("kustomize.toolkit.fluxcd.io", "kustomizations")
HELM_CHARTS = ("helm.cattle.io", "helmcharts")
KINDS = (APPLICATIONS, HELM_RELEASES, KUSTOMIZATIONS, HELM_CHARTS)

_ARGO = "argocd.argoproj.io/"
_INSTANCE = "app.kubernetes.io/instance"
_UNMANAGED = "helmcharts.helm.cattle.io/unmanaged"
_OBJECT_SET = "objectset.rio.cattle.io/"


def ownable(policy: Object | None, drivers: Iterable[Object], daemonsets: Iterable[DaemonSet]) -> dict[str, Object]:
    """The ClusterPolicy, the NVIDIADrivers and the standalone plugin's DaemonSets, by their titles."""
    return {
        **({POLICY: policy} if policy else {}),
        **{title_of("NVIDIADriver", raw["metadata"]["name"]): raw for raw in drivers},
        **{d.full_title: {"apiVersion": "apps/v1", "kind": "DaemonSet", **d.raw} for d in daemonsets if d.standalone},
    }


def read_owners(
    api: Api, policy: Object | None, drivers: Iterable[Object], daemonsets: Iterable[DaemonSet]
) -> dict[str, Owner]:
    reader, found = Owners(api), ownable(policy, drivers, daemonsets)
    return {title: reader.of_policy(raw) if title == POLICY else reader.of(raw) for title, raw in found.items()}


def reconciler_of(api: Api, raw: Object | None) -> Owner | None:
    """The controller that would revert a change to the object, if there is one."""
    owner = Owners(api).of(raw) if raw and "metadata" in raw else None
    return owner if owner and owner.reconciles else None


class Owners:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._lists: dict[tuple[Kind, str], list[Object] | None] = {}

    def of(self, raw: Object) -> Owner:
        """The object needs its kind, which an item of a list may lack."""
        if found := self.by_marks(raw) or self._listing(raw):
            return found
        if release := release_of(raw):
            return self.of_release(*release)
        unseen = self._listed is None and _INSTANCE in _marks(raw)
        return Owner(MANIFESTS, forbidden=_resource(APPLICATIONS) if unseen else "")

    def by_marks(self, raw: Object) -> Owner | None:
        """It takes no request while the object has none."""
        return self._argo(raw) or self._flux(raw) or _object_set(raw)

    def of_policy(self, policy: Object) -> Owner:
        """OLM runs the controller, and leaves the ClusterPolicy to the user."""
        owner = self.of(policy)
        return replace(owner, tool=OLM) if owner.tool == MANIFESTS and self._runs_by_olm() else owner

    def of_release(self, namespace: str, name: str) -> Owner:
        """A HelmChart leaves no mark on the objects, and a Helm upgrade by hand strips those of Flux."""
        for found in self._list(HELM_RELEASES) or ():
            if _flux_release(found) == (namespace, name):
                return self._flux_object(HELM_RELEASES, found["metadata"]["namespace"], found["metadata"]["name"])
        charts = self._list(HELM_CHARTS, name)
        for chart in charts or ():
            if (lookup(chart, "spec.targetNamespace") or chart["metadata"]["namespace"]) == namespace:
                source = title_of("HelmChart", name, chart["metadata"]["namespace"])
                how = f"Give the HelmChart the annotation {_UNMANAGED}"
                return Owner("k3s or RKE2", source, _UNMANAGED in _marks(chart), how_to_pause=how)
        unseen = HELM_CHARTS if charts is None else APPLICATIONS if self._listed is None else None
        return Owner(HELM, f"release {namespace}/{name}", forbidden=_resource(unseen) if unseen else "")

    def _argo(self, raw: Object) -> Owner | None:
        marks, keys = _marks(raw), [f"{_ARGO}tracking-id", f"{_ARGO}instance"]
        # Before 3.0, its only mark is a label that charts set too.
        if any(entry.get("manager", "").startswith("argocd-") for entry in lookup(raw, "metadata.managedFields", ())):
            keys.append(_INSTANCE)
        mark = next((marks[key] for key in keys if key in marks), None)
        if mark is None:
            return None
        namespace, _, name = mark.partition(":")[0].rpartition("_")
        return self._application(namespace, name)

    def _listing(self, raw: Object) -> Owner | None:
        """Argo CD marks an object only when it syncs it, and takes a chart's instance label for its mark."""
        metadata = raw["metadata"]
        group = raw["apiVersion"].rpartition("/")[0]
        found = (self._listed or {}).get((group, raw["kind"], metadata.get("namespace", ""), metadata["name"]))
        return self._application(*found) if found else None

    @cached_property
    def _listed(self) -> dict[Identity, tuple[str, str]] | None:
        return self._allowed(lambda: _by_listed_object(self._items(APPLICATIONS)))

    def _application(self, namespace: str, name: str) -> Owner:
        how = f"Give its Application the annotation {_ARGO}skip-reconcile=true, or turn off the automated sync"
        owner = Owner("Argo CD", title_of("Application", name, namespace), how_to_pause=how)
        return self._with_state(owner, APPLICATIONS, namespace, name, _rests)

    def _flux(self, raw: Object) -> Owner | None:
        marks = _marks(raw)
        for kind in (HELM_RELEASES, KUSTOMIZATIONS):
            if name := marks.get(f"{kind[0]}/name"):
                return self._flux_object(kind, marks.get(f"{kind[0]}/namespace", ""), name)
        return None

    def _flux_object(self, kind: Kind, namespace: str, name: str) -> Owner:
        word = "HelmRelease" if kind == HELM_RELEASES else "Kustomization"
        owner = Owner("Flux", title_of(word, name, namespace), how_to_pause=f"Run flux suspend {word.lower()} for it")
        return self._with_state(owner, kind, namespace, name, lambda found: bool(lookup(found, "spec.suspend")))

    def _with_state(
        self, owner: Owner, kind: Kind, namespace: str, name: str, is_paused: Callable[[Object], bool]
    ) -> Owner:
        found = self._list(kind, name)
        if found is None:
            return replace(owner, forbidden=_resource(kind))
        fitting = [each for each in found if namespace in ("", each["metadata"].get("namespace"))]
        return replace(owner, paused=all(map(is_paused, fitting)) if fitting else None)

    def _runs_by_olm(self) -> bool:
        deployments = self._allowed(lambda: list(self._api.items(paths.of("deployments"), labelSelector="olm.owner")))
        return any(lookup(each, "spec.template.metadata.labels.app") == "gpu-operator" for each in deployments or ())

    def _list(self, kind: Kind, name: str = "") -> list[Object] | None:
        """In every namespace. None: the account may not look."""
        if (kind, name) not in self._lists:
            self._lists[kind, name] = self._allowed(lambda: list(self._items(kind, name)))
        return self._lists[kind, name]

    def _items(self, kind: Kind, name: str = "") -> Iterator[Object]:
        """Other programs share argoproj.io, so the group's preferred version may not have the kind."""
        group, plural = kind
        for version in (self._api.find(f"/apis/{group}") or {}).get("versions", ()):
            root = f"/apis/{version['groupVersion']}"
            if any(served["name"] == plural for served in (self._api.find(root) or {}).get("resources", ())):
                return self._api.items(f"{root}/{plural}", fieldSelector=name and f"metadata.name={name}")
        return iter(())

    @staticmethod
    def _allowed(read: Callable[[], T]) -> T | None:
        try:
            return read()
        except ApiError as error:
            if error.status != 403:
                raise
            return None


def _resource(kind: Kind) -> str:
    return f"{kind[1]}.{kind[0]}"


def _marks(raw: Object) -> dict[str, str]:
    return {**lookup(raw, "metadata.labels", {}), **lookup(raw, "metadata.annotations", {})}


def _by_listed_object(applications: Iterable[Object]) -> dict[Identity, tuple[str, str]]:
    """Each Application's namespace and name, as its mark would give them. An active one goes before a paused one."""
    found: dict[Identity, tuple[str, str]] = {}
    for application in filter(_deploys_here, applications):
        namespace, name = application["metadata"]["namespace"], application["metadata"]["name"]
        at_home = lookup(application, "status.controllerNamespace", namespace) == namespace
        for listed in lookup(application, "status.resources", ()):
            identity = tuple(listed.get(key, "") for key in ("group", "kind", "namespace", "name"))
            if identity not in found or not _rests(application):
                found[identity] = ("" if at_home else namespace, name)
    return found


def _deploys_here(application: Object) -> bool:
    """One for another cluster lists objects of the same names."""
    server, name = (lookup(application, f"spec.destination.{key}", "") for key in ("server", "name"))
    return server.rstrip("/") == "https://kubernetes.default.svc" or name == "in-cluster"


def _rests(application: Object) -> bool:
    if _marks(application).get(f"{_ARGO}skip-reconcile") in ("1", "t", "T", "true", "True", "TRUE"):
        return True
    automated = lookup(application, "spec.syncPolicy", {}).get("automated")
    # An ApplicationSet would switch the automated sync on again.
    generated = any(ref["kind"] == "ApplicationSet" for ref in lookup(application, "metadata.ownerReferences", ()))
    return not generated and (automated is None or automated.get("enabled") is False)


def _flux_release(found: Object) -> tuple[str, str] | None:
    """The namespace and name of a HelmRelease's release, wherever that is stored. None if it is another cluster's."""
    metadata, spec = found["metadata"], found.get("spec", {})
    target = spec.get("targetNamespace")
    name = spec.get("releaseName") or (f"{target}-{metadata['name']}" if target else metadata["name"])
    return None if spec.get("kubeConfig") else (target or metadata["namespace"], name)


def _object_set(raw: Object) -> Owner | None:
    marks = _marks(raw)
    if f"{_OBJECT_SET}hash" not in marks:
        return None
    source = marks.get(f"{_OBJECT_SET}owner-name") or marks.get(f"{_OBJECT_SET}id", "")
    return Owner(
        "Fleet or the manifests folder of k3s or RKE2", source, how_to_pause="Pause the bundle or skip the file"
    )
