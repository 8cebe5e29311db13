# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The RBAC rules that the playbooks need, and which of them the caller lacks."""

from __future__ import annotations

from ..kube import paths
from ..kube.api import Api, Object
from . import owners

_READ = ("get", "list", "watch")
_MANAGE = (*_READ, "create", "update", "patch", "delete")

# Most of it is what installing the operator's chart takes: that makes cluster roles, so this is an admin's power.
RULES: tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...] = (
    ("", ("nodes",), (*_READ, "patch")),
    ("", ("namespaces",), (*_READ, "create", "patch")),
    ("", ("pods", "configmaps", "secrets", "serviceaccounts", "services"), _MANAGE),
    ("", ("pods/eviction",), ("create",)),
    ("", ("pods/log",), ("get",)),
    ("", ("events",), ("list",)),
    ("apps", ("daemonsets", "deployments"), _MANAGE),
    ("apps", ("controllerrevisions", "replicasets", "statefulsets"), _READ),
    ("batch", ("jobs",), _MANAGE),
    ("policy", ("poddisruptionbudgets",), _READ),
    ("coordination.k8s.io", ("leases",), _MANAGE),
    ("node.k8s.io", ("runtimeclasses",), _MANAGE),
    ("apiextensions.k8s.io", ("customresourcedefinitions",), _MANAGE),
    ("rbac.authorization.k8s.io", ("roles", "clusterroles"), (*_MANAGE, "bind", "escalate")),
    ("rbac.authorization.k8s.io", ("rolebindings", "clusterrolebindings"), _MANAGE),
    ("nvidia.com", ("clusterpolicies", "nvidiadrivers"), _MANAGE),
    ("nfd.k8s-sigs.io", ("nodefeatures", "nodefeaturerules"), _MANAGE),
)


def cluster_role_rules() -> list[Object]:
    """With those that a run can do without: to post Events, to see DRA, and whether a GitOps controller is paused."""
    listed = (("resource.k8s.io", "resourceslices"), *owners.KINDS)
    rules = (*RULES, ("", ("events",), ("create",)), *((group, (plural,), ("list",)) for group, plural in listed))
    return [{"apiGroups": [group], "resources": list(kinds), "verbs": list(verbs)} for group, kinds, verbs in rules]


def missing_rights(api: Api) -> list[str]:
    if _may(api, "*", "*", "*"):
        return []
    missing = []
    for group, kinds, verbs in RULES:
        for kind in kinds:
            if lacking := [verb for verb in verbs if not _may(api, group, kind, verb)]:
                missing.append(f"{kind}{'.' if group else ''}{group}: {', '.join(lacking)}")
    return missing


def _may(api: Api, group: str, kind: str, verb: str) -> bool:
    resource, _, subresource = kind.partition("/")
    attributes = {"group": group, "resource": resource, "subresource": subresource, "verb": verb}
    return api.create(paths.ACCESS_REVIEWS, {"spec": {"resourceAttributes": attributes}})["status"]["allowed"]
