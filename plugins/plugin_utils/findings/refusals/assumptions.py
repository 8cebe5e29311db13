# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the cluster is as a migration assumes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ....module_utils._cluster import labels as label
from ....module_utils._cluster.api import Object
from ....module_utils._cluster.node import Node
from ....module_utils._cluster.selectors import blocking_taints
from ....module_utils._cluster.survey import Cluster
from ....module_utils._cluster.workloads import DaemonSet, release_of
from ...migration.model import MigrationPlan, NodePlan
from .. import tables
from ..catalogue import declare
from ..finding import OPERATOR, PLUGIN, WARNING, Finding
from ..lookup import dig, name_of, some, taint_text

RIGHTS = declare(
    "missing-rights",
    "The account lacks RBAC rights that the run needs.",
    "Grant the rights that the evidence lists.",
)
TAINT = declare(
    "taint-not-tolerated",
    "A taint would keep the operator's pods, or Node Feature Discovery, off the node.",
    "Add a toleration in gpu_operator_values: to daemonsets.tolerations, which replaces the default list, and to "
    "node-feature-discovery.worker.tolerations. An NFD of your own needs it in its own settings.",
    layer=OPERATOR,
)
SECOND_NFD = declare(
    "second-nfd",
    "Two installations of Node Feature Discovery overwrite each other's labels.",
    "Set nfd.enabled=false in the operator's values, or remove the other one.",
    layer=OPERATOR,
    waivable=True,
)
NO_NFD = declare(
    "nfd-labels-missing",
    "The node lacks Node Feature Discovery's PCI label, so the operator takes it for a node without GPUs.",
    "Set nfd.enabled=true in the operator's values, or make your own NFD run there and label PCI devices by vendor.",
    layer=OPERATOR,
)
GITOPS = declare(
    "gitops-managed",
    "A controller keeps this object in line with a source of its own, and would revert our change.",
    "Suspend its reconciliation for the run.",
    layer=PLUGIN,
    waivable=True,
)
NRI = declare(
    "nri-mode",
    "In NRI mode the operator deletes the RuntimeClass nvidia at once, under the nodes that still wait.",
    "Set cdi.nriPluginEnabled=false for the migration, and turn it on afterwards.",
    layer=OPERATOR,
)
RUNTIME_CLASS = declare(
    "runtime-class-conflict",
    "The RuntimeClass nvidia has another handler than nvidia. The operator can't change that field, and stops there.",
    "Name the runtime's handler nvidia and create the RuntimeClass anew, or set operator.runtimeClass to another name.",
    layer=OPERATOR,
)
MIXED_OS = declare(
    "mixed-os",
    "The GPU nodes run different operating systems, and a ClusterPolicy gives them all the first node's driver image.",
    "Set driver.nvidiaDriverCRD.enabled=true in gpu_operator_values before the first node is migrated.",
    layer=OPERATOR,
)
FAULTY_OPERATOR = declare(
    "operator-known-bad",
    "This release of the operator has a known fault.",
    "Move to the release that mends it.",
    WARNING,
    OPERATOR,
)

# A label or annotation, the controller that sets it, and how that one is stopped.
_CONTROLLERS = (
    ("argocd.argoproj.io/tracking-id", "Argo CD", "Turn off the Application's automated sync"),
    ("argocd.argoproj.io/instance", "Argo CD", "Turn off the Application's automated sync"),
    ("helm.toolkit.fluxcd.io/name", "Flux", "Run flux suspend helmrelease for it"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux", "Run flux suspend kustomization for it"),
    (
        "objectset.rio.cattle.io/hash",
        "Fleet or the manifests folder of k3s or RKE2",
        "Pause the bundle or skip the file",
    ),
)


def check_rights(missing: Sequence[str]) -> Iterator[Finding]:
    if missing:
        yield RIGHTS(None, "", ["; ".join(missing[start : start + 5]) for start in range(0, len(missing), 5)])


def check(work: Sequence[NodePlan], plan: MigrationPlan, cluster: Cluster) -> Iterator[Finding]:
    values = plan.effective_values
    yield from _check_gitops(cluster)
    if not values:
        return
    ours = release_of(cluster.policy) if cluster.policy else None
    if cluster.record and not ours:  # an interrupted install may have NFD and no ClusterPolicy yet
        ours = (cluster.record.operator_namespace, cluster.record.operator_name)
    foreign_nfd = [ds for ds in cluster.daemonsets if ds.component == "nfd-worker" and (not ours or ds.release != ours)]
    if dig(values, "nfd.enabled") and foreign_nfd:
        yield SECOND_NFD(None, "", ["nfd.enabled is on", *(f"{ds.title} runs already" for ds in foreign_nfd)])
    for step in work:
        yield from _check_node(cluster.nodes[name_of(step.host)], values, foreign_nfd)
    if dig(values, "cdi.nriPluginEnabled"):
        yield NRI(None, "", ["cdi.nriPluginEnabled is on"])
    handler = dig(cluster.runtime_class, "handler", "nvidia")
    if handler != "nvidia" and dig(values, "operator.runtimeClass", "nvidia") == "nvidia":
        yield RUNTIME_CLASS(None, "", [f"Its handler is {handler}"])
    if plan.choices.driver_owner != "host":
        yield from _check_driver_values(plan, cluster)
    yield from check_operator_version(plan.chart_version)


def check_operator_version(version: str) -> Iterator[Finding]:
    version = "v" + version.removeprefix("v")
    if version in tables.FAULTY_OPERATORS:
        fault, mended = tables.FAULTY_OPERATORS[version]
        yield FAULTY_OPERATOR(None, f"Operator {version} {fault}.", [f"Mended in {mended}"], fix=f"Move to {mended}.")


def _check_node(node: Node, values: Object, foreign_nfd: Sequence[DaemonSet]) -> Iterator[Finding]:
    labelled = any(node.labels.get(name) == "true" for name in label.PCI_LABELS)
    blocked = {"the operands": blocking_taints(node.taints, dig(values, "daemonsets.tolerations"))}
    if dig(values, "nfd.enabled"):
        blocked["NFD"] = blocking_taints(node.taints, dig(values, "node-feature-discovery.worker.tolerations"))
    elif not labelled:
        for nfd in foreign_nfd:
            blocked[nfd.title] = blocking_taints(node.taints, nfd.pod_spec.get("tolerations"))
        yield NO_NFD(node.name, "", ["nfd.enabled is off", f"The node has no label {label.PCI}"])
    evidence = [f"{taint_text(taint)} is not tolerated by {who}" for who, taints in blocked.items() for taint in taints]
    if evidence:
        yield TAINT(node.name, "", evidence)


def _check_gitops(cluster: Cluster) -> Iterator[Finding]:
    plugin = "and delete the plugin from that source once every node is migrated"
    changed = [(f"DaemonSet {daemonset.title}", daemonset.raw, plugin) for daemonset in cluster.standalone]
    if cluster.policy:
        changed.append(
            ("the ClusterPolicy", cluster.policy, "and copy the release's new values to that source afterwards")
        )
    for title, raw, afterwards in changed:
        marks = {**dig(raw, "metadata.labels", {}), **dig(raw, "metadata.annotations", {})}
        for key, controller, stop in _CONTROLLERS:
            if key in marks:
                summary = f"{controller} manages {title}, and would revert our change to it."
                yield GITOPS(None, summary, [f"{key}: {marks[key]}"], fix=f"{stop}, {afterwards}.")
                break


def _check_driver_values(plan: MigrationPlan, cluster: Cluster) -> Iterator[Finding]:
    values = plan.effective_values
    if dig(values, "driver.nvidiaDriverCRD.enabled"):
        return
    facts = {step.host.node: dig(step.host.facts, "os", {}) for step in plan.nodes}
    systems = defaultdict(list)
    for name, node in cluster.gpu_nodes.items():
        system = node.labels.get(label.OS_ID) or facts.get(name, {}).get("id")
        release = node.labels.get(label.OS_VERSION) or facts.get(name, {}).get("version_id")
        if system and release:
            systems[f"{system} {release}"].append(name)
    if len(systems) > 1:
        yield MIXED_OS(None, "", (f"{system}: {some(names)}" for system, names in sorted(systems.items())))
