"""A migration of lab nodes: the time that each is out of service, and how many are out at once."""

import os
import shlex
import statistics
import time

import lab
from bench.measure import TOOLS, Line, run, say
from support.observer import Observer
from support.playbooks import ROOT

NODES = 6
FENCE = "nvidia.com/gpu.deploy.operands"
# The sides alternate, so that a busy spell falls on both. The playbook comes first: it installs the operator.
TURNS = (("playbook", "gpu-1,gpu-2"), ("script", "gpu-3"), ("script", "gpu-4"), ("playbook", "gpu-5"))


class Stopwatch(Observer):
    """Also times each node from its cordon to the lifting of its fence, and to its uncordon."""

    def __init__(self, running):
        super().__init__(running)
        self._since, self.seconds_fenced, self.seconds_out = {}, {}, {}

    def _see_node(self, change, node):
        super()._see_node(change, node)
        name = node["metadata"]["name"]
        if node["spec"].get("unschedulable"):
            since = self._since.setdefault(name, time.monotonic())
            if FENCE not in node["metadata"]["labels"]:
                self.seconds_fenced.setdefault(name, time.monotonic() - since)
        elif name in self._since:
            self.seconds_out[name] = time.monotonic() - self._since.pop(name)


def measure(folder, _fleets):
    try:
        running = lab.up("standalone", nodes=NODES)
        by_runbook = _out_by_runbook(running)
        seconds, by_us = {"playbook": [], "script": []}, 0
        for side, names in TURNS:
            with Stopwatch(running) as seen:
                (_playbook if side == "playbook" else _script)(folder, running, names)
            for name in names.split(","):
                out, fenced = seen.seconds_out[name], seen.seconds_fenced[name]
                say(f"{name}, by the {side}: out of service for {out:.1f} s, unfenced after {fenced:.1f} s")
                seconds[side].append(out)
            if side == "playbook":
                by_us = max(by_us, _gpus_out(seen))
    finally:
        lab.down()
    yield Line("A node's time out of service / a plain script", *map(statistics.median, seconds.values()), "s", 1.3)
    yield Line("Most GPUs out at once / the runbook's order", by_us, by_runbook, "GPUs", 1 / NODES)


def _gpus_out(seen):
    return sum(seen.before[name]["nvidia.com/gpu"] for name in seen.most_out)


def _out_by_runbook(running):
    """Its first step removes the plugin everywhere. The later ones can take no more, so we put the plugin back."""
    with Observer(running) as seen:
        running.helm("uninstall", "nvdp", "--namespace=nvidia-device-plugin")
        lab.wait_for(lambda: not any(seen.after.values()), "the kubelets to withdraw the GPUs")
    running.install_chart("nvdp", "nvidia-device-plugin", running.variables["device_plugin_chart"], {})
    lab.wait_for(lambda: all(node.allocatable() for node in running.nodes), "every node to offer GPUs again")
    return _gpus_out(seen)


def _playbook(folder, running, names):
    arguments = ["-i", running.inventory, "--limit", names, "-e", "gpu_confirm=true gpu_second_reboot=false"]
    run([TOOLS / "ansible-playbook", *arguments, "gpuops.nvidia.migrate"], folder)


def run_script(script, folder, running, name):
    known = running.variables
    ssh = ["ssh", "-i", known["ansible_ssh_private_key_file"], *shlex.split(known["ansible_ssh_common_args"])]
    ssh += ["-o", "ConnectTimeout=2", "-o", "ServerAliveInterval=2", f"root@{running.node(name).address}"]
    access = [f"PATH={running.inventory.parent / 'bin'}:{os.environ['PATH']}", f"KUBECONFIG={running.kubeconfig}"]
    run(["env", *access, ROOT / "tests/bench" / script, name, known["gpu_operator_test_image"], *ssh], folder)


def _script(folder, running, name):
    run_script("by_hand.sh", folder, running, name)
    # The playbook's next run must not take it for a node that still waits.
    leaving = {"labels": {"gpuops.nvidia/phase": None}, "annotations": {"gpuops.nvidia/record": None}}
    running.api.patch(f"/api/v1/nodes/{name}", {"metadata": leaving})
