"""A cluster before its migration: a real API server, and hosts whose answers are replayed."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from bench import objects
from bench.fleet import start_pod
from bench.measure import say
from lab.images import REPOSITORY, TEST_IMAGE
from support import builders as b
from support.api_server import ApiServer
from support.simulated_cluster import LABELS, stand_in_charts
from support.simulated_host import BOOT_ID, SimulatedHost
from support.simulated_modules import run_module

PACKAGES = [f"libnvidia-part{number}-570" for number in range(25)]  # as many as Ubuntu's driver and the toolkit have
GPUS = 8
_PLUGIN = "nvidia-device-plugin-daemonset"


class StandaloneFleet:
    """Each node has a host driver, the standalone plugin, and two pods that use a GPU."""

    def __init__(self, folder):
        self.folder, self.names = folder, []
        self.inventory = folder / "inventory.json"
        folder.mkdir()
        self._server = ApiServer(folder)

    def __enter__(self):
        _record_answers(self.folder / "answers")
        self._chart = stand_in_charts(self.folder / "charts")["v26.3.3"]
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()

    def grow_to(self, nodes):
        say(f"growing the cluster to {nodes} Nodes")
        api = self._server.api()
        if not self.names:
            api.create(paths.of("daemonsets", "kube-system"), _PLUGIN_DAEMONSET)
        plugin = api.get(paths.of("daemonsets", "kube-system", _PLUGIN))
        new = [f"gpu-{number:04}" for number in range(len(self.names), nodes)]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda name: _add_node(api, name, plugin["metadata"]["uid"]), new))
        self.names += new
        variables = {
            "ansible_connection": "replayed",
            "ansible_become": False,
            "ansible_python_interpreter": "/usr/bin/python3",
            "replayed_folder": str(self.folder / "answers"),
            "gpu_kubeconfig": self._server.kubeconfig,
            "gpu_helm_binary": str(lab.binary("helm")),
            "gpu_driver_version": objects.DRIVER,
            "gpu_operator_chart": str(self._chart),
            "gpu_operator_driver_repository": REPOSITORY,
            "gpu_operator_test_image": TEST_IMAGE,
        }
        self.inventory.write_text(json.dumps({"gpu_nodes": {"hosts": dict.fromkeys(self.names), "vars": variables}}))


def _add_node(api, name, plugin_uid):
    node = objects.node(name, GPUS)
    labels = {key: value for key, value in node["metadata"]["labels"].items() if key.startswith(objects.NFD)}
    node["metadata"]["labels"] = {**labels, **LABELS, "kubernetes.io/hostname": name}
    node["status"]["nodeInfo"] |= {"bootID": f"boot-{name}", "kernelVersion": b.KERNEL}
    api.create(paths.NODES, node)
    plugin = objects.standalone_pod(name)
    plugin["metadata"]["ownerReferences"][0] |= {"name": _PLUGIN, "uid": plugin_uid}
    plugin["spec"] = {**_PLUGIN_POD, "nodeName": name}
    for pod in (plugin, *objects.other_pods(name)[-2:]):
        start_pod(api, pod)


def _record_answers(folder):
    """Those of a simulated host, with the bulk of a real one's."""
    host = SimulatedHost(folder / "THE-HOST")
    host.create()
    host.write(BOOT_ID, "boot-THE-HOST")
    packages = [*b.facts()["packages"], *map(b.package, PACKAGES)]
    host.change(facts={"gpus": [b.gpu(index) for index in range(GPUS)], "packages": packages})

    def answer(module, **arguments):
        name = f"ansible_collections.gpuops.nvidia.plugins.modules.{module}"
        return run_module(host, name, {"_ansible_check_mode": True, **arguments}, {})

    def step(**request):
        return answer("container_runtime_step", request=base64.b64encode(json.dumps(request).encode()).decode())

    answers = {
        "nvidia_driver_facts": answer("nvidia_driver_facts"),
        "nvidia_driver_purge": {**answer("nvidia_driver_purge", operation="rehearse"), "packages": PACKAGES},
        "read": step(step="read"),
        "apply": step(step="apply", trials=[]),
    }
    for name, result in answers.items():
        (folder / name).write_text(json.dumps(result))


_PLUGIN_POD = {
    "containers": [{"name": "nvidia-device-plugin-ctr", "image": "nvcr.io/nvidia/k8s-device-plugin:v0.17.1"}],
    "tolerations": [b.TOLERATE_GPU],
}
_PLUGIN_DAEMONSET = {
    "metadata": {"name": _PLUGIN},
    "spec": {
        "selector": {"matchLabels": {"app": "device-plugin"}},
        "template": {"metadata": {"labels": {"app": "device-plugin"}}, "spec": _PLUGIN_POD},
    },
}
