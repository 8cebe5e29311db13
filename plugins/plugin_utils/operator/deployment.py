# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Carrying out a plan for the operator's Helm release."""

from __future__ import annotations

from ..cluster.evidence import explain
from ..cluster.waiting import states
from ..kube import paths
from ..kube.api import Api, Object
from ..kube.chart import untemplated_crds
from ..kube.errors import DeadlineError
from ..kube.helm import Helm
from ..kube.values import lookup
from ..model.workloads import DaemonSet, Pod
from .pod_security import prepare_namespace
from .release import ReleasePlan
from .stray_patch import take_over_version

_CRD_SECONDS = 60


def apply_release(api: Api, helm: Helm, plan: ReleasePlan) -> bool:
    """Does what isn't an owner's to do."""
    changed = prepare_namespace(api, plan.namespace)
    if plan.owner or not plan.changed:
        return changed
    if plan.changes_chart or lookup(plan.effective, "operator.upgradeCRD"):
        _update_crds(api, helm, plan)
    helm.deploy(plan.namespace, plan.name, plan.chart.path, plan.values)
    if plan.installed and (version := lookup(plan.values, "driver.version")):
        take_over_version(api, version)
    return True


def _update_crds(api: Api, helm: Helm, plan: ReleasePlan) -> None:
    """Does the work of the chart's pre-upgrade Job. Helm creates CRDs only on an install, and never updates them."""
    for crd in untemplated_crds(helm.render(plan.namespace, plan.name, plan.chart.path, plan.values)):
        if (plan.installed or api.find(api.path_of(crd))) and not _is_established(api.apply(crd, manager="helm")):
            name = crd["metadata"]["name"]
            seen = states(api, paths.CRDS, _CRD_SECONDS, fieldSelector=f"metadata.name={name}")
            if not any(_is_established(found) for items in seen for found in items):
                raise DeadlineError(f"The API server doesn't serve the CRD {name} after {_CRD_SECONDS} s.")


def _is_established(crd: Object) -> bool:
    return any(c["type"] == "Established" and c["status"] == "True" for c in lookup(crd, "status.conditions", ()))


def wait_for_operands(api: Api, namespace: str, timeout: float) -> None:
    """Until the operator has made its DaemonSets, which it does only once it runs and NFD has labelled a node."""
    policy = next(api.items(paths.CLUSTER_POLICIES), None)
    switches = {"toolkit": "toolkit", "plugin": "devicePlugin", "validator": "validator"}
    needed = {component for component, part in switches.items() if lookup(policy, f"spec.{part}.enabled", True)}
    for items in states(api, paths.of("daemonsets", namespace), timeout):
        if needed <= {daemonset.component for daemonset in map(DaemonSet, items) if daemonset.operand}:
            return
    stuck = [pod for pod in map(Pod.parse, api.items(paths.of("pods", namespace))) if not pod.ready][:3]
    raise DeadlineError(
        "\n".join([f"The operator has made no DaemonSets in {timeout:.0f} s.", *(explain(api, pod) for pod in stuck)])
    )
