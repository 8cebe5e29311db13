"""A kubelet for the `api_server` fixture that answers our probe pods as a test says, and the objects around them."""

import contextlib
import threading

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ApiError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from support.builders import CONTAINERS, DEPLOY_LABELS, GPU, NODE

NAMESPACE = "default"
PODS, DAEMONSETS = paths.of("pods", NAMESPACE), paths.of("daemonsets", NAMESPACE)
PASSES = {"terminated": {"exitCode": 0}}
FAILS = {"terminated": {"exitCode": 1}}
RUNS = {"running": {}}
NOT_FOUND = {"waiting": {"reason": "ErrImagePull", "message": "failed to resolve reference: not found"}}
UNREACHABLE = {"waiting": {"reason": "ErrImagePull", "message": "dial tcp: i/o timeout"}}


def ends(message, code=1):
    return {"terminated": {"exitCode": code, "message": message}}


def lacks(program):
    return ends(f'exec: "{program}": executable file not found in $PATH', 128)


def status_of(container, state, restarts=0):
    made = "waiting" not in state or restarts
    names = {"name": container["name"], "image": container["image"], "imageID": "id" if made else ""}
    return {**names, "state": state, "ready": state == RUNS, "restartCount": restarts}


class ScriptedKubelet:
    """`answer` maps a container to its state. `seen` has the specs of the probe pods so far."""

    def __init__(self, api):
        self.api, self.answer, self.seen = api, lambda _container: PASSES, {}
        self._over, self._thread = threading.Event(), threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()
        for path in (PODS, DAEMONSETS, paths.NODES):
            for item in self.api.items(path):
                self.api.delete(f"{path}/{item['metadata']['name']}", gracePeriodSeconds=0)

    def _run(self):
        while not self._over.wait(0.03):
            for pod in self.api.items(paths.of("pods"), labelSelector=label.PROBE):
                self.seen[pod["metadata"]["uid"]] = pod["spec"]
                statuses = [status_of(container, self.answer(container)) for container in pod["spec"]["containers"]]
                path = paths.of("pods", pod["metadata"]["namespace"], pod["metadata"]["name"])
                with contextlib.suppress(ApiError):  # it has gone meanwhile
                    self.api.patch(f"{path}/status", {"status": {"containerStatuses": statuses}})

    def ran(self, program):
        """The images in which that program was started."""
        return [c["image"] for spec in self.seen.values() for c in spec["containers"] if c["command"][0] == program]

    def add_node(self, labels=None):
        counts = {GPU: "1"}
        status = {"capacity": counts, "allocatable": counts, "conditions": [{"type": "Ready", "status": "True"}]}
        status["nodeInfo"] = {"kernelVersion": "6.8.0-40-generic"}
        self.api.create(paths.NODES, {"metadata": {"name": NODE, "labels": labels or {}}, "status": status})

    def add_daemonset(self, component, image, group="", selector=None, container=None, **pod_spec):
        name = f"{component}{group}"
        owner = {"kind": "NVIDIADriver" if group else "ClusterPolicy", "name": group or "cluster-policy"}
        spec = {
            "containers": [{"name": CONTAINERS[component], "image": image, **(container or {})}],
            "nodeSelector": {DEPLOY_LABELS[component]: "true", **(selector or {})},
            **pod_spec,
        }
        template = {"metadata": {"labels": {"app": name}}, "spec": spec}
        metadata = {"name": name, "ownerReferences": [{**owner, "apiVersion": "nvidia.com/v1", "uid": "owner"}]}
        body = {"metadata": metadata, "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}
        self.api.create(DAEMONSETS, body)

    def add_operand(self, component, ready=True, init=(), **pod_spec):
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": component, "uid": "owner", "controller": True}
        spec = {
            "nodeName": NODE,
            "nodeSelector": {label.DEPLOY + component: "true"},
            "initContainers": [{"name": name, "image": "validator"} for name in init],
            "containers": [{"name": CONTAINERS.get(component, f"nvidia-{component}"), "image": component}],
            **pod_spec,
        }
        self.api.create(PODS, {"metadata": {"name": component, "ownerReferences": [owner]}, "spec": spec})
        self.report(component, conditions=[{"type": "Ready", "status": str(ready)}])

    def report(self, pod, **status):
        self.api.patch(f"{PODS}/{pod}/status", {"status": status})
