# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The Pod Security level of the operator's namespace, whose pods are privileged."""

from __future__ import annotations

from ..cluster.owners import reconciler_of
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.values import lookup, merge
from .gitops.edits import Edit, patch_object
from .gitops.fields import Target

_ENFORCE = "pod-security.kubernetes.io/enforce"
_PRIVILEGED = {"metadata": {"labels": {_ENFORCE: "privileged"}}}


def enforced_level(namespace: Object | None) -> str:
    return lookup(namespace, "metadata.labels", {}).get(_ENFORCE, "")


def prepare_namespace(api: Api, namespace: str) -> bool:
    found = api.find(f"{paths.NAMESPACES}/{namespace}")
    if enforced_level(found) == "privileged" or reconciler_of(api, found):
        return False
    api.apply(merge(Target("v1", "Namespace", namespace).body, _PRIVILEGED))
    return True


def namespace_edits(api: Api, namespace: str) -> tuple[Edit, ...]:
    found = api.find(f"{paths.NAMESPACES}/{namespace}")
    owner = reconciler_of(api, found)
    return (patch_object(str(owner), Target("v1", "Namespace", namespace), _PRIVILEGED),) if owner else ()
