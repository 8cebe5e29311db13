"""A new kernel and a driver's security fix on lab nodes: the time that each is out of service."""

import statistics

import lab
from bench.measure import TOOLS, Line, run, say
from bench.migration import Stopwatch, run_script
from lab import kernels

NODES = 6


def measure(folder, _fleets):
    seconds = {"playbook": [], "script": []}
    try:
        running = lab.up("standalone", nodes=NODES)
        running.offer_updates(kernels.series(1))
        for node in running.nodes:
            node.run(f"apt-get update && apt-get install --yes {kernels.IMAGE} {kernels.HEADERS}")
            node.reboot()
        lab.wait_for(lambda: all(node.allocatable() for node in running.nodes), "every node to offer GPUs again")
        running.offer_updates(kernels.series(2))
        for node in running.nodes:  # the sides alternate, so that a busy spell falls on both
            side = "playbook" if node.number % 2 else "script"
            with Stopwatch(running) as seen:
                if side == "script":
                    run_script("patch_by_hand.sh", folder, running, node.name)
                else:
                    arguments = ["-i", running.inventory, "--limit", node.name, "-e", "gpu_confirm=true"]
                    run([TOOLS / "ansible-playbook", *arguments, "gpuops.nvidia.patch"], folder)
            if kernels.release(2) not in node.run("cat /proc/sys/kernel/osrelease").stdout:
                raise RuntimeError(f"The {side} has left {node.name} on its old kernel.")
            say(f"{node.name}, by the {side}: out of service for {seen.seconds_out[node.name]:.1f} s")
            seconds[side].append(seen.seconds_out[node.name])
    finally:
        lab.down()
    yield Line("A node's time out for a patch / a plain script", *map(statistics.median, seconds.values()), "s", 1.1)
