"""Real API servers that hold a GPU cluster of a given size: ten pods a node, served by the operator."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from bench import objects
from bench.measure import say
from support.api_server import ApiServer

BROKEN = ("gpu-0001", "gpu-0002")  # their driver pods crash, so that a diagnosis has something to find


class Fleets(contextlib.ExitStack):
    """Filling a large one takes minutes, so the benchmarks share them."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._servers = folder, {}

    def of(self, nodes):
        if nodes not in self._servers:
            say(f"writing {nodes} Nodes and their pods")
            (self._folder / f"fleet-{nodes}").mkdir()
            server = self._servers[nodes] = ApiServer(self._folder / f"fleet-{nodes}")
            self.callback(server.stop)
            server.start()
            _fill(server.api(), nodes)
        return self._servers[nodes]


def pod_path(pod):
    return paths.of("pods", pod["metadata"]["namespace"], pod["metadata"]["name"])


def start_pod(api, pod, crashing=False):
    api.create(paths.of("pods", pod["metadata"]["namespace"]), pod)
    api.patch(f"{pod_path(pod)}/status", {"status": objects.pod_status(pod, crashing)})


def _fill(api, nodes):
    def add(name):
        api.create(paths.NODES, objects.node(name, gpus=0 if name in BROKEN else 8))
        for pod in (*objects.operand_pods(name), *objects.other_pods(name)):
            start_pod(api, pod, crashing=name in BROKEN and pod["metadata"]["name"].startswith("nvidia-driver"))

    api.create(paths.NAMESPACES, {"metadata": {"name": objects.NAMESPACE}})
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", objects.POLICY_DEFINITION)
    lab.wait_for(lambda: api.find(paths.CLUSTER_POLICIES), "the ClusterPolicy's definition")
    api.create(paths.CLUSTER_POLICIES, objects.POLICY)
    for daemonset in objects.daemonsets():
        api.create(paths.of("daemonsets", objects.NAMESPACE), daemonset)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, (f"gpu-{number:04}" for number in range(nodes))))
