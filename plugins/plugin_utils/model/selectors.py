# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Kubernetes' rules for matching labels and taints."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..kube.api import Object
from .node import Node

GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
_DAEMONSET_TOLERATED = "node.kubernetes.io/"  # the DaemonSet controller adds these tolerations itself


def expression_holds(expression: Object, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(expression["key"]), expression.get("values") or []
    operator = expression["operator"]
    if operator in ("Gt", "Lt"):
        if value is None or not value.isdigit():
            return False
        return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
    outcomes = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
    return outcomes.get(operator, value is None)


def selects(selector: Object | None, labels: Mapping[str, str]) -> bool:
    """A label selector: an empty one matches everything, a missing one nothing."""
    if selector is None:
        return False
    return (selector.get("matchLabels") or {}).items() <= labels.items() and all(
        expression_holds(expression, labels) for expression in selector.get("matchExpressions") or ()
    )


def drivers_selecting(labels: Mapping[str, str], drivers: Iterable[Object]) -> list[Object]:
    """An NVIDIADriver without a selector takes every node; one marked as the default takes those that are left."""
    specs = [(driver, driver.get("spec") or {}) for driver in drivers]
    defaults = [driver for driver, spec in specs if spec.get("default")]
    others = [(driver, spec.get("nodeSelector")) for driver, spec in specs if not spec.get("default")]
    return [driver for driver, selector in others if selects({"matchLabels": selector}, labels)] or defaults


def required_terms(pod_spec: Object) -> list[Object]:
    node_affinity = (pod_spec.get("affinity") or {}).get("nodeAffinity") or {}
    return (node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms") or []


def may_land(pod_spec: Object, name: str, labels: Mapping[str, str]) -> bool:
    """Whether the node selector and the required node affinity allow this node."""

    def term_holds(term: Object) -> bool:
        return selects(term, labels) and all(
            expression_holds(expression, {"metadata.name": name}) for expression in term.get("matchFields") or ()
        )

    terms = required_terms(pod_spec)
    return selects({"matchLabels": pod_spec.get("nodeSelector")}, labels) and (not terms or any(map(term_holds, terms)))


def tolerates(toleration: Object, taint: Object) -> bool:
    if toleration.get("effect") not in (None, "", taint["effect"]):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint["key"])
    return toleration.get("key") == taint["key"] and toleration.get("value", "") == taint.get("value", "")


def untolerated(taints: Iterable[Object], tolerations: Iterable[Object] | None) -> list[Object]:
    """The taints that keep a pod off a node."""
    given = list(tolerations or ())
    hard = (taint for taint in taints if taint["effect"] != "PreferNoSchedule")
    return [taint for taint in hard if not any(tolerates(toleration, taint) for toleration in given)]


def blocking_taints(taints: Iterable[Object], tolerations: Iterable[Object] | None) -> list[Object]:
    """The taints that keep a DaemonSet's pod off a node."""
    return [taint for taint in untolerated(taints, tolerations) if not taint["key"].startswith(_DAEMONSET_TOLERATED)]


def can_run(pod_spec: Object, node: Node) -> bool:
    """Whether the scheduler may put such a pod on the node now, room apart."""
    takes_it = node.ready and not node.cordoned and not untolerated(node.taints, pod_spec.get("tolerations"))
    return takes_it and may_land(pod_spec, node.name, node.labels)
