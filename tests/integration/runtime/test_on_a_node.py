"""container_runtime as users run it: over SSH, with sudo and at -vvv, under a real systemd and kubelet."""

import json
import subprocess

import pytest

import lab
from support.runtime_layouts import ROOT, SECRET, registry

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def running():
    try:
        yield lab.up("standalone", nodes=1)
    finally:
        lab.down()


def run(running, *flags, **arguments):
    command = [
        "ansible",
        "gpu_nodes",
        "-i",
        running.inventory,
        "-e",
        "ansible_user=admin",
        "--become",
        "--diff",
        "-vvv",
    ]
    command += ["-m", "gpuops.nvidia.container_runtime", "-a", json.dumps(arguments), *flags]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    output = done.stdout + done.stderr
    assert done.returncode == 0, output[-3000:]
    assert SECRET not in output
    assert '"reply"' not in output  # the files, in base64
    return "| CHANGED" in output


def test_reset_restore_and_default(running):
    node = running.node("gpu-1")
    node.run(f"cat >> {ROOT} <<'END'\n{registry(2)}END\nmkdir /saved && cp --parents {ROOT} /saved", check=True)
    start = node.run(f"cat {ROOT}", check=True).stdout

    assert run(running, "--check", state="absent")
    assert node.run(f"cat {ROOT}").stdout == start

    assert run(running, state="absent")
    assert "nvidia" not in node.run("containerd config dump", check=True).stdout
    assert SECRET in node.run(f"cat {ROOT}").stdout
    assert not run(running, state="absent")

    assert run(running, state="restored", saved_dir="/saved")
    assert node.run(f"cat {ROOT}").stdout == start

    assert run(running, state="absent")
    assert run(running, state="default")
    running.run_gpu_pod("gpu-1")
    assert SECRET not in node.run("journalctl", check=True).stdout
