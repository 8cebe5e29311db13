"""Simulated nodes, as a program: it plays their kubelets, and runs the operator's controller.

A pod is ready when the layer below it is. Node annotations name a driver version that `crashes` or `stalls` there,
or one that finds `no-headers`; a standalone plugin's tag `crashes`, too.
With `fails-proof`, no pod gets a GPU while the node is cordoned,
and `offers` is the count of its GPUs. A container called `training` never ends.
A node that has a simulated host follows its boots, its driver and its runtime.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import yaml

from lab import control_plane
from lab.guest.kube import NODES, is_ready
from lab.images import DRIVER_VERSIONS, TAGS
from lab.operator.cluster import Watched
from support.simulated_host import SimulatedHost

GPU = "nvidia.com/gpu"
LAYERS = ("nvidia-driver-ctr", "nvidia-container-toolkit-ctr", "nvidia-device-plugin", "nvidia-operator-validator")
DEPLOY_DRIVER = "nvidia.com/gpu.deploy.driver"
HOST_TOOLKIT = "the host's toolkit"
HANDLER = "its handler, which a RuntimeClass can name"
STALE_SPEC = "a stale CDI spec"
STANDALONE = "nvidia-device-plugin-ctr"
START_SECONDS = 0.5


def layer_of(pod):
    return next((c["name"] for c in pod["spec"]["containers"] if c["name"] in (*LAYERS, STANDALONE)), None)


def below(layer):
    return {LAYERS[0], HOST_TOOLKIT} if layer == STANDALONE else set(LAYERS[: LAYERS.index(layer)])


def serves(ready):
    """A standalone plugin that runs goes on offering its GPUs, also over a driver that no longer works."""
    return STANDALONE in ready or {LAYERS[0], LAYERS[2]} <= ready


def asks_for_gpus(pod):
    return not gets_its_gpus(pod["spec"]["containers"][0], set())


def has_image(container):
    name, _, tag = container["image"].rpartition(":")
    version = driver_version(container)
    return version in DRIVER_VERSIONS if version else "k8s-device-p" not in name or tag in TAGS.get(name, ())


def gets_its_gpus(container, ready):
    if GPU in container["resources"].get("limits", ()):
        return serves(ready) and LAYERS[0] in ready and STALE_SPEC not in ready
    return {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} not in container.get("env", ()) or below(
        STANDALONE
    ) <= ready


def driver_version(container):
    name, _, tag = container["image"].rpartition(":")
    return tag.partition("-")[0] if name.endswith("/driver") else None


class Kubelet:
    def __init__(self, api, folder):
        self.api, self.hosts, self.first_seen, self.reported = api, Path(folder, "hosts"), {}, {}
        self.replicas = {}  # by plugin pod
        self.on_old_driver = set()  # their CDI specs name libraries that are gone
        self.stopping, self.waiting_for_ever = (
            {},
            set(),
        )  # a validator's last act removes the file that a toolkit waits for

    def sync(self, node, pods):
        name = node["metadata"]["name"]
        host = SimulatedHost(self.hosts / name) if (self.hosts / name).exists() else None
        if host and host.boot_id != node["status"]["nodeInfo"]["bootID"]:
            self._report_boot(pods, host)
            return
        ready = {layer_of(pod) for pod in pods if is_ready(pod) and "deletionTimestamp" not in pod["metadata"]}
        if node["metadata"].get("labels", {}).get(DEPLOY_DRIVER) == "pre-installed" or (host and host.driver_works):
            ready.add(LAYERS[0])
        if host and host.has_toolkit and host.has_handler:
            ready.add(HOST_TOOLKIT if host.default_is_toolkit else HANDLER)
        # An operator may run over the host's toolkit.
        ready |= {LAYERS[1]} - set(map(layer_of, pods)) if HOST_TOOLKIT in ready else set()
        if any(pod["metadata"]["uid"] in self.on_old_driver for pod in pods if layer_of(pod) == LAYERS[2]):
            ready.add(STALE_SPEC)
        if any(pod["metadata"]["uid"] in self.waiting_for_ever for pod in pods):
            ready.discard(LAYERS[1])
        plugins = (pod["metadata"]["uid"] for pod in pods if layer_of(pod) in (LAYERS[2], STANDALONE) and is_ready(pod))
        replicas = max((self.replicas.get(uid, 1) for uid in plugins), default=1)
        count = node["metadata"].get("annotations", {}).get("offers") or str(4 * replicas)
        offered = count if serves(ready) else "0"
        if node["status"]["allocatable"].get(GPU, "0") != offered:
            counts = {"capacity": {GPU: count}, "allocatable": {GPU: offered}}
            self.api.patch(f"{NODES}/{name}/status", {"status": counts})
        for pod in pods:
            if "deletionTimestamp" in pod["metadata"]:
                slow = layer_of(pod) == LAYERS[3] and pod["metadata"]["uid"] in self.on_old_driver
                if not slow or time.monotonic() > self.stopping.setdefault(
                    pod["metadata"]["uid"], time.monotonic() + 1
                ):
                    self._delete(pod)
            elif host and host.default_is_toolkit and not host.has_toolkit and not is_ready(pod):
                continue  # the default runtime has lost its program, so no pod starts
            elif host and host.driver_works and layer_of(pod) == LAYERS[0]:
                self.api.label(name, {DEPLOY_DRIVER: "pre-installed"})  # as the driver manager does
            elif pod["status"]["phase"] in ("Pending", "Running"):
                if pod["metadata"]["uid"] not in self.first_seen:
                    self._start(node, pod, pods)
                self._report(pod, *self._state(node, pod, ready))

    def _report_boot(self, pods, host):
        for pod in filter(is_ready, pods):
            self.first_seen.pop(pod["metadata"]["uid"], None)
            self._report(pod, "Running", "ContainerCreating", 0)
        status = {"nodeInfo": {"bootID": host.boot_id}, "allocatable": {GPU: "0"}}
        self.api.patch(f"{NODES}/{host.name}/status", {"status": status})

    def _read_replicas(self, node, pod):
        """The plugin reads its config once, at its start."""
        spec = pod["spec"]
        env = {e["name"]: e.get("value") for c in spec.get("initContainers", ()) for e in c.get("env", ())}
        name = node["metadata"]["labels"].get("nvidia.com/device-plugin.config") or env.get("DEFAULT_CONFIG")
        name = name or ("named" in env.get("FALLBACK_STRATEGIES", "") and "default")
        for volume in (volume["configMap"]["name"] for volume in spec["volumes"] if "configMap" in volume and name):
            data = self.api.get(f"/api/v1/namespaces/{pod['metadata']['namespace']}/configmaps/{volume}")["data"]
            if name in data:
                return yaml.safe_load(data[name])["sharing"]["timeSlicing"]["resources"][0]["replicas"]
        return 1

    def _start(self, node, pod, neighbours):
        if layer_of(pod) in (LAYERS[2], STANDALONE):
            self.replicas[pod["metadata"]["uid"]] = self._read_replicas(node, pod)
        self.first_seen[pod["metadata"]["uid"]] = time.monotonic()
        if layer_of(pod) == LAYERS[1] and any(other["metadata"]["uid"] in self.stopping for other in neighbours):
            self.waiting_for_ever.add(pod["metadata"]["uid"])
        if layer_of(pod) == LAYERS[0]:
            users = [other for other in neighbours if layer_of(other) in LAYERS[1:] and is_ready(other)]
            # The driver manager restarts them, but from v0.12.0 not if the old pod has unloaded its driver.
            if any(c["image"].endswith("k8s-driver-manager:v0.12.0") for c in pod["spec"].get("initContainers", ())):
                self.on_old_driver |= {other["metadata"]["uid"] for other in users}
            else:
                for other in users:
                    self._delete(other)

    def _state(self, node, pod, ready):
        layer, faults = layer_of(pod), node["metadata"].get("annotations", {})
        age = time.monotonic() - self.first_seen[pod["metadata"]["uid"]]
        version = next(filter(None, map(driver_version, pod["spec"]["containers"])), None)
        if pod["spec"].get("runtimeClassName") and HANDLER in ready:
            ready = ready | {HOST_TOOLKIT}
        if not all(map(has_image, pod["spec"]["containers"])):
            return "Pending", "ErrImagePull", 0
        if pod["spec"]["restartPolicy"] != "Always" and pod["spec"]["containers"][0]["name"] != "training":
            if pod["spec"]["containers"][0]["name"] == "headers" and faults.get("no-headers") == version:
                return "Failed", "", 0
            if faults.get("fails-proof") and node["spec"].get("unschedulable") and asks_for_gpus(pod):
                return "Failed", "", 0
            return "Succeeded" if gets_its_gpus(pod["spec"]["containers"][0], ready) else "Failed", "", 0
        tag = pod["spec"]["containers"][-1]["image"].rpartition(":")[2]
        if faults.get("crashes", "") == (tag if layer == STANDALONE else version):
            return "Running", "CrashLoopBackOff", int(age * 2)
        waits = layer and not is_ready(pod) and (age < START_SECONDS or not below(layer) <= ready)
        return ("Pending", "PodInitializing", 0) if waits or faults.get("stalls", "") == version else ("Running", "", 0)

    def _report(self, pod, phase, waiting, restarts):
        ready = phase == "Running" and not waiting
        state = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
        if waiting == "ErrImagePull":
            state["waiting"]["message"] = "failed to resolve reference: not found"
        if phase in ("Succeeded", "Failed"):
            state = {"terminated": {"exitCode": int(phase == "Failed")}}
        common = {
            "ready": ready,
            "restartCount": restarts,
            "state": state,
            "imageID": "" if phase == "Pending" else "id",
        }
        statuses = [{"name": c["name"], "image": c["image"], **common} for c in pod["spec"]["containers"]]
        if self.reported.get(pod["metadata"]["uid"]) != statuses:
            conditions = [{"type": "Ready", "status": str(ready)}]
            status = {"phase": phase, "conditions": conditions, "containerStatuses": statuses}
            self.api.patch(f"{self._path(pod)}/status", {"status": status})
            self.reported[pod["metadata"]["uid"]] = statuses

    def _delete(self, pod):
        self.api.call("DELETE", self._path(pod), {"gracePeriodSeconds": 0})

    def _path(self, pod):
        return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


class Operator:
    """Runs a controller of the version that the chart's Deployment names."""

    def __init__(self, folder, command):
        self.folder, self.command, self.started, self.process = folder, command, None, None

    def sync(self, deployments):
        pods = [d["spec"]["template"]["spec"] for d in deployments if d["spec"]["replicas"]]
        container = pods[0]["containers"][0] if pods else None
        if container == self.started:
            return
        if self.process:
            self.process.kill()
            self.process.wait()
        self.started, self.process = container, None
        if container:
            env = {entry["name"]: entry["value"] for entry in container.get("env", ()) if "value" in entry}
            env |= {"OPERATOR_NAMESPACE": deployments[0]["metadata"]["namespace"]}
            env |= {
                "OPERATOR_VERSION": container["image"].rpartition(":")[2],
                "KUBECONFIG": f"{self.folder}/kubeconfig",
            }
            self.process = subprocess.Popen(self.command, env={**os.environ, **env})


def main(folder, *command):
    control_plane.ACCESS = Path(folder)
    if command == ("controller",):
        from lab.operator import controller

        return controller.main()
    changed = threading.Event()
    nodes, pods = Watched(NODES, changed), Watched("/api/v1/pods", changed)
    deployments = Watched("/apis/apps/v1/deployments?labelSelector=app.kubernetes.io/component=gpu-operator", changed)
    kubelet = Kubelet(control_plane.api(), folder)
    operator = Operator(folder, command or [sys.executable, "-m", "support.simulated_nodes", folder, "controller"])
    while True:
        time.sleep(0.1)
        started = time.thread_time()
        operator.sync(deployments.items())
        by_node = defaultdict(list)
        for pod in pods.items():
            by_node[pod["spec"].get("nodeName")].append(pod)
        for node in nodes.items():
            with contextlib.suppress(OSError):  # a pod has gone meanwhile
                kubelet.sync(node, by_node[node["metadata"]["name"]])
        time.sleep(2 * (time.thread_time() - started))  # so that hundreds of nodes leave the playbook a core


if __name__ == "__main__":
    main(*sys.argv[1:])
