"""The script that finds the pods which hold a GPU open, on a /proc made of files."""

import subprocess

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.holders import SCRIPT
from support.host_tree import HostTree


@pytest.mark.parametrize(
    ("device", "holds"),
    [("/dev/nvidia0", True), ("/run/nvidia/driver/dev/nvidiactl", True), ("/home/dev/nvidia-tests/log", False)],
)
@pytest.mark.parametrize("cgroup", ["/kubepods/besteffort/pod12-34/a", "/../../kubepods-pod12_34.slice/a.scope"])
def test_only_the_pods_asked_for_that_hold_a_device_are_named(tmp_path, cgroup, device, holds):
    tree = HostTree(tmp_path)
    for pid, group, file in [(7, cgroup, device), (8, "/pod56-78", "/dev/null"), (9, "/pod90", "/dev/nvidia1")]:
        tree.write(f"/proc/{pid}/cgroup", f"0::{group}\n")
        tree.link(f"/proc/{pid}/fd/3", file)
    command = ["sh", "-c", SCRIPT, "sh", tree.at("/proc"), "pod12?34", "ns/agent", "pod56?78", "ns/proxy"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == ((1, "ns/agent holds a GPU open\n") if holds else (0, ""))


def test_an_image_without_the_tools_does_not_pass_for_a_node_without_holders(tmp_path):
    command = ["/bin/sh", "-c", SCRIPT, "sh", tmp_path, "pod12?34", "ns/agent"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, "The image has no ls.\n")
