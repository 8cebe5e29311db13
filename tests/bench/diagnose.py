"""A diagnosis of the cluster alone: against kubectl, and against a small cluster."""

import json
from functools import partial

import lab
from bench.fleet import BROKEN
from bench.measure import TOOLS, Line, in_turn, run, say
from bench.relay import Relay

ROUNDS = 3
SMALL, LARGE = 100, 5000
FOUND_ERRORS = (2,)  # the playbook's exit code


def measure(folder, fleets):
    small, large = fleets.of(SMALL), fleets.of(LARGE)
    listing = ["get", "nodes,pods", "-A", "-o", "json", "--cache-dir", folder / "kubectl"]
    costs = in_turn(
        ROUNDS,
        kubectl=partial(run, [lab.binary("kubectl"), "--kubeconfig", large.kubeconfig, *listing], folder),
        large=partial(_diagnose, folder, large.kubeconfig, LARGE),
        small=partial(_diagnose, folder, small.kubeconfig, SMALL),
    )
    ours = costs["large"]
    yield Line(f"diagnose at {LARGE:,} nodes / kubectl", ours.seconds, costs["kubectl"].seconds, "s", 0.3)
    yield Line("  its memory / the limit", ours.megabytes, 500, "MB", 1)
    yield Line(f"diagnose at {LARGE:,} nodes / at {SMALL}", ours.seconds, costs["small"].seconds, "s", LARGE / SMALL)
    requests = _requests(folder, large, LARGE), _requests(folder, small, SMALL)
    yield Line("  its requests, without further pages", *requests, "requests", 1)


def _diagnose(folder, kubeconfig, nodes):
    report = folder / "reports/diagnose.json"
    report.unlink(missing_ok=True)
    command = [TOOLS / "ansible-playbook", "-i", "localhost,", "-e", f"gpu_kubeconfig={kubeconfig}"]
    cost = run([*command, "gpuops.nvidia.diagnose"], folder, FOUND_ERRORS)
    rows = json.loads(report.read_text())["nodes"]
    broken = {row["node"] for row in rows if row["status"] == "error"}
    if (len(rows), broken) != (nodes, set(BROKEN)):
        raise RuntimeError(f"The diagnosis is wrong: it has {len(rows)} nodes, and calls {sorted(broken)} broken.")
    return cost


def _requests(folder, server, nodes):
    with Relay(server) as relay:
        _diagnose(folder, relay.kubeconfig, nodes)
    pages = sum("continue=" in request for request in relay.requests)
    say(f"{nodes} nodes: {len(relay.requests)} requests, {pages} of them further pages; {relay.bytes / 1e6:.0f} MB")
    return len(relay.requests) - pages
