"""How full the window stays: the real `migrate` on simulated hosts in racks, whose reboots take uneven times."""

import os
import random
import re
from collections import Counter
from contextlib import redirect_stdout

from bench.measure import Line, say
from support.observer import Observer
from support.simulated_cluster import SimulatedCluster

NODES = int(os.environ.get("BENCH_NODES", "200"))
RACKS, LIMIT, REBOOT_SECONDS = 20, 10, (5, 60)
_STEP = re.compile(r"^(\d\d):(\d\d):(\d\d) (gpu-\d+): (node \d+ of|proven)", re.M)


def measure(folder, _fleets):
    (folder / "racks").mkdir()
    dice = random.Random(1)
    with SimulatedCluster(folder / "racks", NODES, hosts="standalone") as cluster:
        racks = {name: str(number * RACKS // NODES) for number, name in enumerate(cluster.names)}
        for name, rack in racks.items():
            cluster.api.label(name, {"rack": rack})
            cluster.host(name).change(reboot_seconds=dice.uniform(*REBOOT_SECONDS))
        settings = {"gpu_topology_key": "rack", "gpu_max_unavailable": LIMIT, "gpu_second_reboot": False}
        with Observer(cluster) as seen:
            run = cluster.start_playbook("migrate", gpu_confirm=True, gpu_driver_version="580.105.08", **settings)
            run.wait_until(lambda: not run.running, "the migration", 6 * 3600)
            with redirect_stdout(None):  # it would print all of the run's output
                output = run.result().output
    seen.assert_safe(LIMIT)
    if any(count > 1 for nodes in seen.cordoned_together for count in Counter(map(racks.get, nodes)).values()):
        raise RuntimeError("Two nodes of one rack were out together.")
    starts, ends = _turns(output)
    turns = sorted(ends[name] - starts[name] for name in racks)
    say(f"turns: {turns[0]} s to {turns[-1]} s, in the middle {turns[NODES // 2]} s")
    yield Line(f"{NODES} nodes in {RACKS} racks / the lower bound", max(ends.values()), sum(turns) / LIMIT, "s", 1.15)


def _turns(output):
    """When each node was admitted and when it was back, in seconds since the first."""
    starts, ends, first = {}, {}, None
    for hours, minutes, seconds, name, step in _STEP.findall(output):
        time = int(hours) * 3600 + int(minutes) * 60 + int(seconds)
        first = time if first is None else first
        (ends if step == "proven" else starts)[name] = (time - first) % 86400
    return starts, ends
