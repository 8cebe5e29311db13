"""The status of a large cluster, against kubectl's list of its Nodes."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from bench import objects
from bench.fleet import BROKEN, start_pod
from bench.measure import TOOLS, Line, in_turn, run, say
from support.api_server import ApiServer

NODES = 5000
ROUNDS = 3


def measure(folder, _fleets):
    (folder / "status").mkdir()
    server = ApiServer(folder / "status")
    try:
        server.start()
        _fill(server.api())
        listing = ["get", "nodes", "-o", "json", "--cache-dir", folder / "kubectl"]
        costs = in_turn(
            ROUNDS,
            kubectl=partial(run, [lab.binary("kubectl"), "--kubeconfig", server.kubeconfig, *listing], folder),
            status=partial(_status, folder, server.kubeconfig),
        )
    finally:
        server.stop()
    say(f"peak memory: status {costs['status'].megabytes:.0f} MB, kubectl {costs['kubectl'].megabytes:.0f} MB")
    yield Line(f"status at {NODES:,} nodes / kubectl", costs["status"].seconds, costs["kubectl"].seconds, "s", 1)


def _fill(api):
    """Of the pods, only those that `status` lists."""

    def add(name):
        api.create(paths.NODES, objects.node(name, gpus=0 if name in BROKEN else 8))
        start_pod(api, objects.driver_pod(name), crashing=name in BROKEN)

    say(f"writing {NODES} Nodes and their driver pods")
    api.create(paths.NAMESPACES, {"metadata": {"name": objects.NAMESPACE}})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, (f"gpu-{number:04}" for number in range(NODES))))


def _status(folder, kubeconfig):
    report = folder / "reports/status.json"
    report.unlink(missing_ok=True)
    command = [TOOLS / "ansible-playbook", "-i", "localhost,", "-e", f"gpu_kubeconfig={kubeconfig}"]
    cost = run([*command, "gpuops.nvidia.status"], folder)
    rows = json.loads(report.read_text())["nodes"]
    usual = ("serving", "operator", objects.DRIVER)
    others = {row["node"] for row in rows if (row["status"], row["driver_owner"], row["driver_after"]) != usual}
    if (len(rows), others) != (NODES, set(BROKEN)):
        raise RuntimeError(f"The status is wrong: it has {len(rows)} nodes, of which {len(others)} don't serve.")
    return cost
