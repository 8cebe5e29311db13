"""A cluster that needs no root: a real control plane and Helm on loopback, with simulated nodes."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import lab
from lab import helm_charts
from lab.guest.kube import NODES, Api, is_ready
from lab.images import REPOSITORY, TEST_IMAGE
from support.api_server import ApiServer
from support.observer import resources_of
from support.playbooks import Playbook
from support.simulated_host import DRIVER, SimulatedHost

NFD = "feature.node.kubernetes.io/"
LABELS = {
    "kubernetes.io/os": "linux",
    f"{NFD}pci-10de.present": "true",
    f"{NFD}system-os_release.ID": "ubuntu",
    f"{NFD}system-os_release.VERSION_ID": "24.04",
    f"{NFD}kernel-version.full": "6.8.0-40-generic",
}
CONTROLLERS = "daemonset,deployment,replicaset,garbagecollector,job"
DRIVER_PODS = "/api/v1/pods?labelSelector=app.kubernetes.io/component=nvidia-driver"


def stand_in_charts(folder):
    with mock.patch.object(helm_charts, "CHARTS", Path(folder)):
        helm_charts.assemble()
    return {version: Path(folder, f"gpu-operator-{version}") for version in helm_charts.RELEASES}


def _metadata(name):
    annotations = {"node.alpha.kubernetes.io/ttl": "0"}  # the real operator counts on there being some
    return {"name": name, "labels": {**LABELS, "kubernetes.io/hostname": name}, "annotations": annotations}


class SimulatedCluster:
    """`hosts` is a starting point of the lab's, `standalone`, `bare` or `clean`; without it, no host can be reached.

    SIMULATED_CHARTS (a folder of gpu-operator-VERSION) and SIMULATED_OPERATOR_CMD replace the lab's stand-ins.
    """

    def __init__(self, folder, nodes, release="v26.3.3", hosts=None):
        self._hosts = hosts
        self.folder, self.release, self.names, self._count = Path(folder), release, [], nodes
        self._server, self._processes = ApiServer(folder), []
        self.charts = stand_in_charts(self.folder / "charts")
        if other := os.environ.get("SIMULATED_CHARTS"):
            self.charts = {version: Path(other, chart.name) for version, chart in self.charts.items()}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self._server.stop()

    def _start(self):
        server = self._server
        server.start()
        access = {"address": server.url.removeprefix("https://"), "token": server.tokens["admin"]}
        for name, text in {**access, "ca.crt": Path(server.ca_cert).read_text()}.items():
            (self.folder / name).write_text(text)
        self.api = Api(self.folder)
        common = [f"--kubeconfig={server.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        self._spawn("scheduler", lab.binary("kube-scheduler"), *common)
        self._spawn("manager", lab.binary("kube-controller-manager"), *common, f"--controllers={CONTROLLERS}")
        operator = shlex.split(os.environ.get("SIMULATED_OPERATOR_CMD", ""))
        self._spawn("nodes", sys.executable, "-m", "support.simulated_nodes", self.folder, *operator)
        for _ in range(self._count):
            self.add_node()
        if self._hosts == "standalone":
            self.client(
                "helm", "install", "nvdp", self.plugin_chart, "-n", "nvidia-device-plugin", "--create-namespace"
            )
            lab.wait_for(lambda: self.serving() == self.names, "every node to offer its GPUs", 600)

    @property
    def plugin_chart(self):
        return Path(os.environ.get("LAB_PLUGIN_CHART") or self.folder / "charts/nvidia-device-plugin")

    def host(self, name):
        return SimulatedHost(self.folder / "hosts" / name)

    def serving(self):
        nodes = {node["metadata"]["name"]: node for node in self.api.items(NODES)}
        return [name for name in self.names if name in nodes and resources_of(nodes[name])]

    def add_node(self):
        self.names.append(name := f"gpu-{len(self.names) + 1}")
        room = {"cpu": "64", "memory": "64Gi", "pods": "110"}
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        status["nodeInfo"] = {"containerRuntimeVersion": "containerd://1.7.24"}
        if self._hosts:
            self.host(name).create(self._hosts == "standalone", None if self._hosts == "clean" else DRIVER)
            status["nodeInfo"] |= {
                "bootID": self.host(name).boot_id,
                "kernelVersion": LABELS[f"{NFD}kernel-version.full"],
            }
        self.api.call("POST", NODES, {"metadata": _metadata(name), "status": status})
        variables = {
            "gpu_kubeconfig": self._server.kubeconfig,
            "gpu_helm_binary": str(lab.binary("helm")),
            "gpu_operator_chart": str(self.charts[self.release]),
            "gpu_operator_driver_repository": REPOSITORY,
            "gpu_operator_test_image": TEST_IMAGE,
            "gpu_operator_timeout": 90,
            "gpu_operator_resource_timeout": 60,
            "ansible_connection": "ssh",
            "ansible_ssh_executable": "/bin/false",  # a playbook that tried to reach a host would fail
        }
        if self._hosts:
            variables |= {
                "ansible_connection": "simulated",
                "ansible_become": False,
                "ansible_python_interpreter": "/usr/bin/python3",
                "simulated_folder": f"{self.folder}/hosts/{{{{ inventory_hostname }}}}",
                "device_plugin_chart": str(self.plugin_chart),
            }
        group = {"hosts": dict.fromkeys(self.names), "vars": variables}
        (self.folder / "inventory.json").write_text(json.dumps({"gpu_nodes": group}))

    def _spawn(self, name, *command):
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        self._processes.append(process)

    def start_playbook(self, name, *arguments, environment=None, **variables):
        plugins = str(Path(__file__).with_name("connection_plugins"))
        environment = {"ANSIBLE_CONNECTION_PLUGINS": plugins, **(environment or {})}
        return Playbook(
            name, *arguments, inventory=self.folder / "inventory.json", environment=environment, **variables
        )

    def play(self, name, *arguments, succeeds=True, **variables):
        return self.start_playbook(name, *arguments, **variables).result(succeeds)

    def client(self, name, *arguments):
        command = [lab.binary(name), f"--kubeconfig={self._server.kubeconfig}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def values(self):
        return json.loads(self.client("helm", "get", "values", "gpu-operator", "-n", "gpu-operator", "-o", "json"))

    def node(self, name):
        return self.api.get(f"{NODES}/{name}")

    def set_fault(self, name, **faults):
        self.api.patch(f"{NODES}/{name}", {"metadata": {"annotations": faults}})

    def expire_lease(self):
        """Spares the next run the 20 seconds after which it would take the lease over."""
        self.api.call("DELETE", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")

    def cordon(self, name, cordoned=True):
        self.api.patch(f"{NODES}/{name}", {"spec": {"unschedulable": cordoned}})

    def register_anew(self, name):
        """As after `kubectl delete node`, once the kubelet is back: with NFD's labels alone, and open."""
        found = self.node(name)
        self.api.call("DELETE", f"{NODES}/{name}")
        self.api.call("POST", NODES, {"metadata": _metadata(name), "status": found["status"]})

    def state(self, name):
        return self.node(name)["metadata"]["labels"].get("nvidia.com/gpu-driver-upgrade-state")

    def cordoned(self):
        return [name for name in self.names if self.node(name)["spec"].get("unschedulable")]

    def held(self):
        """The nodes with a skip label, or an annotation of the product's."""
        marks = {
            name: [*(m := self.node(name)["metadata"])["labels"], *m.get("annotations", ())] for name in self.names
        }
        return [name for name in self.names if any("gpuops" in mark or mark.endswith(".skip") for mark in marks[name])]

    def driver_pods(self):
        return {pod["spec"].get("nodeName"): pod["metadata"]["uid"] for pod in self.api.items(DRIVER_PODS)}

    def plugins(self):
        """The pod of each node's standalone plugin."""
        pods = (pod for pod in self.api.items("/api/v1/pods") if "deletionTimestamp" not in pod["metadata"])
        plugins = (pod for pod in pods if pod["spec"]["containers"][-1]["name"] == "nvidia-device-plugin-ctr")
        return {pod["spec"].get("nodeName"): pod for pod in plugins}

    def versions(self):
        """What each node serves with, in their order; None for one that doesn't."""
        pods = {pod["spec"]["nodeName"]: pod for pod in self.api.items(DRIVER_PODS) if is_ready(pod)}
        tags = {name: pod["spec"]["containers"][0]["image"].rpartition(":")[2] for name, pod in pods.items()}
        return [tags[n].partition("-")[0] if n in tags and resources_of(self.node(n)) else None for n in self.names]

    def assert_at_rest(self, *versions):
        assert self.versions() == list(versions)
        assert (self.cordoned(), self.held()) == ([], [])
        assert not self.api.items(
            "/api/v1/namespaces/kube-system/configmaps?fieldSelector=metadata.name=gpuops-nvidia-turns"
        )
