"""The host's token, and the command that reboots."""

import fcntl
import re
import subprocess

import pytest

from ansible_collections.gpuops.nvidia.plugins.action.host_reboot import _script
from ansible_collections.gpuops.nvidia.plugins.module_utils._host import turn
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import HostError
from support.host_tree import HostTree


@pytest.fixture
def tree(tmp_path):
    made = HostTree(tmp_path)
    for path in (turn.LOCK, "/var/lib/dpkg/lock-frontend"):
        made.write(path)
    made.write("/proc/sys/kernel/random/boot_id", "boot\n")
    return made


def test_a_run_that_read_the_token_before_another_took_it_cannot_take_it_back(tree):
    turn.replace_token(tree.system, "", "second")
    with pytest.raises(HostError, match="taken it over"):
        turn.replace_token(tree.system, "", "first")
    turn.replace_token(tree.system, "", "second")  # its own task, repeated
    assert turn.read_token(tree.system) == "second"


def test_only_the_turns_own_steps_and_those_of_no_turn_run(tree, monkeypatch):
    turn.replace_token(tree.system, "", "second")
    with turn.own_turn(tree.system):
        pass
    monkeypatch.setenv(turn.VARIABLE, "first")
    with pytest.raises(HostError, match="taken it over"), turn.own_turn(tree.system):
        pytest.fail("the step ran")


def reboots(tree, boot="boot", token=""):
    script = re.sub(r"(?=/(proc|run|var)/)", str(tree.root), _script(boot, token)).replace("systemctl", "echo")
    return "reboot" in subprocess.run(script, shell=True, capture_output=True, text=True, check=False).stdout


def test_a_reboot_needs_the_same_boot_the_turn_and_an_idle_dpkg(tree):
    turn.replace_token(tree.system, "", "mine")
    assert reboots(tree) and reboots(tree, token="mine")
    assert not reboots(tree, boot="earlier")
    assert not reboots(tree, token="lost")
    with tree.at("/var/lib/dpkg/lock-frontend").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert not reboots(tree)
