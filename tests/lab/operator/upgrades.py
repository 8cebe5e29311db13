"""The driver upgrade controller. Each step moves a node one state on, so its label lags as the real one does."""

import contextlib
import math
from urllib.parse import quote

from lab.guest.kube import ApiError, is_ready

REQUEUE = 120  # seconds; before that, only a change to what `triggers` returns makes it look
STATE = "nvidia.com/gpu-driver-upgrade-state"
SKIP = "nvidia.com/gpu-driver-upgrade.skip"
REQUESTED = "nvidia.com/gpu-driver-upgrade-requested"
WAS_CORDONED = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
AT_REST = (None, "upgrade-done", "upgrade-required")


class Upgrade:
    """One node, with its driver pod."""

    def __init__(self, cluster, node, pod, revision, policy):
        self.cluster, self.node, self.pod, self.policy = cluster, node, pod, policy
        self.name = node["metadata"]["name"]
        self.current = revision and pod["metadata"]["labels"].get("controller-revision-hash") == revision

    @property
    def state(self):
        return self.node["metadata"]["labels"].get(STATE)

    @property
    def cordoned(self):
        return self.node["spec"].get("unschedulable", False)

    def _annotated(self, key):
        return self.node["metadata"].get("annotations", {}).get(key) == "true"

    def _move(self, state, annotations=None, **spec):
        self.cluster.update_node(self.node, {STATE: state}, annotations, **spec)

    def _pods(self, selector=""):
        query = f"/api/v1/pods?fieldSelector=spec.nodeName={self.name}&labelSelector={quote(selector)}"
        return [pod for pod in self.cluster.api.items(query) if pod["status"]["phase"] in ("Pending", "Running")]

    def advance(self, has_slot):
        if self.state in (None, "upgrade-done"):
            # An orphaned pod is due only from v26.7.0.
            left_alone = not self.pod["metadata"].get("ownerReferences") and self.cluster.version != "v26.7.0"
            if (self.current or left_alone) and not self._annotated(REQUESTED):
                self._move("upgrade-done")
            else:
                self._move("upgrade-required", {WAS_CORDONED: "true" if self.cordoned else None, REQUESTED: None})
        elif self.state == "upgrade-required":
            if self.node["metadata"]["labels"].get(SKIP) != "true" and (has_slot or self.cordoned):
                self._move("cordon-required")
        else:
            getattr(self, "_" + self.state.removesuffix("-required").replace("-", "_"))()

    def _cordon(self):
        self._move("wait-for-jobs-required", unschedulable=True)

    def _wait_for_jobs(self):
        selector = self.policy.get("waitForCompletion", {}).get("podSelector")
        if not selector or not self._pods(selector):
            self._move("pod-deletion-required")

    def _pod_deletion(self):
        rules = self.policy.get("podDeletion", {})
        pods = [
            pod for pod in self._pods() if "'nvidia.com/" in str([c["resources"] for c in pod["spec"]["containers"]])
        ]
        for pod in pods:
            bare = not pod["metadata"].get("ownerReferences")
            scratch = any("emptyDir" in volume for volume in pod["spec"].get("volumes", []))
            if (bare and not rules.get("force")) or (scratch and not rules.get("deleteEmptyDir")):
                self._move("upgrade-failed")
                return
            names = {key: pod["metadata"][key] for key in ("name", "namespace")}
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": names}
            with contextlib.suppress(ApiError):  # a disruption budget says no, or the pod has gone
                self.cluster.api.call(
                    "POST", "/api/v1/namespaces/{namespace}/pods/{name}/eviction".format(**names), eviction
                )
        if not pods:
            self._move("pod-restart-required")

    def _pod_restart(self):
        status = self.pod["status"]
        containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        if not self.current:
            self.cluster.api.call("DELETE", "/api/v1/namespaces/{namespace}/pods/{name}".format(**self.pod["metadata"]))
        elif is_ready(self.pod):
            self._move("validation-required")
        elif any(container["restartCount"] > 10 for container in containers):
            self._move("upgrade-failed")

    def _validation(self):
        if any(map(is_ready, self._pods("app=nvidia-operator-validator"))):
            self._release()

    def _upgrade_failed(self):
        if self.current and is_ready(self.pod):
            self._release()

    def _release(self):
        self._move("upgrade-done" if self._annotated(WAS_CORDONED) else "uncordon-required", {WAS_CORDONED: None})

    def _uncordon(self):
        self._move("upgrade-done", unschedulable=None)


def _has_slot(upgrades, policy):
    limit = policy.get("maxUnavailable", "25%")
    limit = math.ceil(int(limit[:-1]) * len(upgrades) / 100) if str(limit).endswith("%") else int(limit)
    busy = [upgrade for upgrade in upgrades if upgrade.state not in AT_REST]
    out = [upgrade for upgrade in upgrades if upgrade in busy or upgrade.cordoned or not is_ready(upgrade.node)]
    return len(out) < limit and len(busy) < (policy.get("maxParallelUpgrades", 1) or len(upgrades))


def _newest_revision(cluster, name):
    path = f"/apis/apps/v1/namespaces/{cluster.namespace}/controllerrevisions?labelSelector=app={name}"
    newest = max(cluster.api.items(path), key=lambda revision: revision["revision"])
    return newest["metadata"]["labels"]["controller-revision-hash"]


def _driver_daemon_sets(cluster):
    component = "app.kubernetes.io/component"
    return [item for item in cluster.daemon_sets() if item["metadata"]["labels"].get(component) == "nvidia-driver"]


def _is_orphaned_driver(pod):
    is_driver = pod["metadata"].get("labels", {}).get("app.kubernetes.io/component") == "nvidia-driver"
    return is_driver and not pod["metadata"].get("ownerReferences") and "nodeName" in pod["spec"]


def triggers(cluster):
    """What the real controller watches. Pods are not among it."""
    specs = [*cluster.policies(), *_driver_daemon_sets(cluster)]
    specs += cluster.drivers() if cluster.version == "v26.7.0" else []
    states = {node["metadata"]["name"]: node["metadata"]["labels"].get(STATE) for node in cluster.nodes()}
    return [(item["metadata"]["uid"], item["metadata"]["generation"]) for item in specs], states


def step(cluster, driver):
    """Return whether to look again at once, as the real one does after an error or while it evicts pods."""
    common = driver.get("upgradePolicy", {})
    nodes = {node["metadata"]["name"]: node for node in cluster.nodes()}
    if not common.get("autoUpgrade"):
        for node in nodes.values():
            cluster.update_node(node, {STATE: None})
        return False
    own_policies = {item["metadata"]["name"]: item["spec"].get("upgradePolicy", {}) for item in cluster.drivers()}
    groups = {}
    for daemon_set in _driver_daemon_sets(cluster):
        metadata = daemon_set["metadata"]
        pods = [pod for pod in cluster.pods() if pod["metadata"].get("labels", {}).get("app") == metadata["name"]]
        if len(pods) != daemon_set["status"]["desiredNumberScheduled"]:
            return True  # the real controller, too, waits until every driver pod exists
        pods = [pod for pod in pods if pod["spec"].get("nodeName") in nodes]
        # From v26.7.0 each NVIDIADriver has its own policy and its own limits.
        group = metadata["ownerReferences"][0]["name"] if cluster.version == "v26.7.0" else None
        policy, revision = own_policies.get(group, common), pods and _newest_revision(cluster, metadata["name"])
        if policy.get("autoUpgrade", True):
            found = (Upgrade(cluster, nodes[pod["spec"]["nodeName"]], pod, revision, policy) for pod in pods)
            groups.setdefault(group, []).extend(found)
    for pod in filter(_is_orphaned_driver, cluster.pods()):
        groups.setdefault("orphans", []).append(Upgrade(cluster, nodes[pod["spec"]["nodeName"]], pod, None, common))
    for upgrades in groups.values():
        for upgrade in sorted(upgrades, key=lambda upgrade: upgrade.name):
            upgrade.advance(_has_slot(upgrades, upgrade.policy))
    return any(upgrade.state == "pod-deletion-required" for upgrades in groups.values() for upgrade in upgrades)
