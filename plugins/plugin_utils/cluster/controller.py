# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The operator's controller: the Deployment without which no node gets its driver."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..kube import paths
from ..kube.api import Api, Object
from ..kube.errors import DeadlineError
from ..kube.values import lookup
from ..model.workloads import Pod, release_of
from .waiting import states, wait_until_none

APP = "gpu-operator"


def operator_namespace(policy: Object, pods: Iterable[Pod]) -> str | None:
    """Argo CD leaves no release, and a new ClusterPolicy has no status until the controller has been through it."""
    if release := release_of(policy):
        return release[0]
    namespaces = (pod.namespace for pod in pods if pod.labels.get("app") == APP)
    return lookup(policy, "status.namespace") or next(namespaces, None)


def controller_pods(api: Api) -> Iterator[Pod]:
    return map(Pod.parse, api.items(paths.of("pods"), labelSelector=f"app={APP}"))


def stop_controller(api: Api, namespace: str, timeout: float) -> None:
    _scale(api, namespace, 0)
    wait_until_none(api, paths.of("pods", namespace), timeout, labelSelector=f"app={APP}")


def resume_controller(api: Api, namespace: str) -> bool:
    """A rollback that was interrupted may have left it stopped."""
    return _scale(api, namespace, 1)


def wait_for_controller(api: Api, namespace: str, timeout: float) -> None:
    for items in states(api, paths.of("deployments", namespace), timeout):
        if any(_is_controller(item) and item.get("status", {}).get("availableReplicas") for item in items):
            return
    raise DeadlineError(f"The operator's controller in {namespace} isn't running after {timeout:.0f} s.")


def _scale(api: Api, namespace: str, replicas: int) -> bool:
    controllers = filter(_is_controller, api.items(paths.of("deployments", namespace)))
    wrong = [item["metadata"]["name"] for item in controllers if bool(item["spec"]["replicas"]) != bool(replicas)]
    for name in wrong:
        api.patch(paths.of("deployments", namespace, name), {"spec": {"replicas": replicas}})
    return bool(wrong)


def _is_controller(deployment: Object) -> bool:
    return deployment["spec"]["template"]["metadata"].get("labels", {}).get("app") == APP
