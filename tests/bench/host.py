"""The facts and an unchanged prepare, over SSH to a lab node with Debian's real driver packages."""

from functools import partial

import lab
from bench.measure import TOOLS, Line, in_turn, run, say

ROUNDS = 7


def measure(folder, _fleets):
    try:
        yield from compare(folder, lab.up("debian", nodes=1).inventory)
    finally:
        lab.down()


def compare(folder, inventory):
    def module(name):
        return partial(run, [TOOLS / "ansible", "-i", inventory, "gpu_nodes", "-m", name], folder)

    prepare = partial(run, [TOOLS / "ansible-playbook", "-i", inventory, "gpuops.nvidia.prepare"], folder)
    prepare()  # makes its change, and opens the SSH connection that every side then shares
    facts = module("gpuops.nvidia.nvidia_driver_facts")
    costs = in_turn(ROUNDS, ping=module("ping"), facts=facts, prepare=prepare, setup=module("setup"))
    ping = costs["ping"].seconds
    say(f"setup takes {costs['setup'].seconds / ping:.2f} times as long as ping")
    yield Line("nvidia_driver_facts / ping", costs["facts"].seconds, ping, "s", 1.5)
    yield Line("An unchanged prepare / ping", costs["prepare"].seconds, ping, "s", 2.5)
