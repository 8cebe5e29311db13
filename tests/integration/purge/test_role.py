"""The role on a lab node, with real reboots."""

import contextlib
import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

import lab
from support.apt_host import KERNEL_PAUSE, STATE

pytestmark = [pytest.mark.lab, pytest.mark.slow]


@contextlib.contextmanager
def one_node(scenario):
    try:
        running = lab.up(dataclasses.replace(lab.SCENARIOS[scenario], plugin=None), nodes=1)
        yield running, running.node("gpu-1")
    finally:
        lab.down()


def play(running, entry_points, rescued=0, **variables):
    command = [Path(sys.executable).with_name("ansible-playbook"), "-i", running.inventory]
    command += [Path(__file__).with_name("role.yml"), "-e", f"entry_points={entry_points} ansible_user=admin"]
    command += [f"--extra-vars=host_driver_purge_{name}={value}" for name, value in variables.items()]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert f"rescued={rescued}" in process.stdout, process.stdout
    return " ".join(process.stdout.split())


def state(node):
    return {line for line in node.run(STATE).stdout.splitlines() if KERNEL_PAUSE not in line}


def test_a_host_that_stays_away_is_a_failure_and_later_runs_carry_on():
    with one_node("sxm") as (running, node):
        start, first_boot = state(node), node.boot_id()
        play(running, "rehearse,save,rehearse_restore,restore")
        assert (state(node), node.boot_id()) == (start, first_boot)

        node.stay_off_after_next_reboot()
        assert "did not come back within 4 seconds" in play(running, "main", rescued=1, reboot_timeout=4)
        node.power_on()
        node.wait_ready()
        second_boot = node.boot_id()
        assert "changed=0" in play(running, "main")
        assert node.boot_id() == second_boot

        play(running, "restore")
        assert state(node) == start
        assert node.run("systemctl is-active nvidia-fabricmanager").stdout.strip() == "active"

        play(running, "rehearse_repair,version", target_version="580.105.08")
        assert "580.105.08" in node.run("nvidia-smi; systemctl is-active nvidia-fabricmanager").stdout
        assert "changed=0" in play(running, "rebuild")
        play(running, "discard,version", target_version="570.172.08")
        play(running, "restore")
        assert "580.105.08" in node.run("nvidia-smi").stdout


def test_a_runfile_install_goes_and_comes_back():
    with one_node("runfile") as (running, node):
        start = state(node)
        play(running, "main")
        assert node.run("command -v nvidia-smi || lsmod | grep nvidia", check=False).returncode
        play(running, "restore,discard")
        assert state(node) == start
