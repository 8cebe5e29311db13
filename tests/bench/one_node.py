"""What one node costs the API server from drain to verify, in a large cluster and in a small one."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster import fence
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.node_update import read_node, update_node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.plan import MIGRATE, NodePlan
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.admission import admit
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.operation import Work
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.queue import Entry, Queue
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.run import Run
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.settings import ProofSettings, Settings
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.tools import Tools
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.turn import NodeTurn, Terms
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.turn_taking import Pace
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.access import Access
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.api import Api
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.facts import Facts
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.hosts import Host
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate.phases import Phases
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate.work import MigrateNode
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.proof import Timeouts
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import NodeRecord
from bench import objects
from bench.fleet import pod_path, start_pod
from bench.measure import Line, say
from bench.relay import Relay

NODE = "gpu-0000"


def measure(folder, fleets):
    small, large = (_migrate(folder, fleets.of(nodes)) for nodes in (3, 1000))
    yield Line("One node's requests among 1,000 / among 3", len(large.requests), len(small.requests), "requests", 1.5)
    yield Line("  its bytes", large.bytes / 1000, small.bytes / 1000, "kB", 1.5)


def _migrate(folder, server):
    api, ended = server.api(), threading.Event()
    _make_it_wait(api)
    with Relay(server) as relay, ThreadPoolExecutor() as pool:
        acting = pool.submit(_act_as_kubelet_and_operator, api, ended)
        start = time.monotonic()
        try:
            _take_turn(Api(Access(str(relay.kubeconfig))), folder)
        finally:
            ended.set()
            acting.result()
    node = read_node(api, NODE)
    if (node.phase, node.cordoned) != (labels.Phase.DONE, False):
        raise RuntimeError(f"{NODE} didn't get back in service: its phase is {node.phase}.")
    for_lease = sum("/leases" in request for request in relay.requests)
    say(f"{time.monotonic() - start:.1f} s, {for_lease} requests for the lease")
    return relay


def _take_turn(api, folder):
    """The cluster's side of turn.yml and migrate_node.yml."""
    run, settings = Run(), Settings(proof=ProofSettings("test", timeouts=Timeouts(60, 60)))
    run.clear()
    run.start(api, 0, say)
    run.save(Terms, Terms(settings, Pace(), "migrate", {}))
    run.save(Work, MigrateNode(NodePlan(Host(NODE, NODE), MIGRATE)), NODE)
    run.save(Queue, Queue([Entry(NODE, NODE)]))
    admit(run, NODE, [NODE], in_order=True)
    tools = Tools(api, settings, folder, lambda _message: None)
    turn = NodeTurn(run, tools, NODE)
    turn.take_out()
    for _change in ("runtime", "purge", "reboot"):
        turn.keep_drained()
    Phases(tools, NODE).mark_cleaned()
    Phases(tools, NODE).hand_over()
    turn.put_back(Facts())
    run.release_lease(lambda: api)


def _make_it_wait(api):
    """As a migration's beginning leaves a node, and with no earlier run's lease to wait for."""
    api.delete(paths.of("leases", "kube-system", "gpuops-nvidia-run"))
    for pod in _pods(api):
        api.delete(pod_path(pod), gracePeriodSeconds=0)
    for pod in (objects.standalone_pod(NODE), *objects.other_pods(NODE)):
        start_pod(api, pod)
    record = NodeRecord(resources=read_node(api, NODE).allocatable)
    update_node(api, NODE, {**fence.waiting(record), labels.PHASE: labels.Phase.PENDING}, record)


def _act_as_kubelet_and_operator(api, ended):
    """Its own requests go around the relay."""
    offering = True
    while not ended.wait(0.1):
        node = read_node(api, NODE)
        for pod in _pods(api):
            if "deletionTimestamp" in pod["metadata"]:
                api.delete(pod_path(pod), gracePeriodSeconds=0)
            elif pod["status"]["phase"] == "Pending":
                api.patch(f"{pod_path(pod)}/status", {"status": {"phase": "Succeeded"}})
        if offering and node.fenced and labels.STANDALONE not in node.labels:
            api.delete(pod_path(objects.standalone_pod(NODE)), gracePeriodSeconds=0)
            api.patch(f"{paths.NODES}/{NODE}/status", {"status": objects.offer(0)})
            offering = False
        elif not offering and not node.fenced:
            ended.wait(1)  # a driver takes a while, so that the wait for it is counted
            for pod in objects.operand_pods(NODE):
                start_pod(api, pod)
            api.patch(f"{paths.NODES}/{NODE}/status", {"status": objects.offer(8)})
            offering = True


def _pods(api):
    """From the API server's cache, as a kubelet reads them. A scan of etcd would slow the large cluster's side."""
    return api.get(paths.of("pods"), fieldSelector=f"spec.nodeName={NODE}", resourceVersion="0")["items"]
