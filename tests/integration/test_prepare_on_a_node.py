"""The facts and prepare on a lab node, over SSH as a user with sudo."""

import pytest

import lab
from lab.packages import HOST_DRIVER, SECURITY_DRIVER
from support.host_tree import driver_facts, run_ansible

pytestmark = [pytest.mark.lab, pytest.mark.slow]

AS_ADMIN = ("-e", "ansible_user=admin")


@pytest.fixture
def node():
    try:
        yield lab.up("sxm", nodes=1).node("gpu-1")
    finally:
        lab.down()


def facts(*arguments):
    return driver_facts(lab.Lab.inventory, "gpu-1", *AS_ADMIN, *arguments)


def test_the_facts_follow_a_node_through_the_incident(node):
    node.run("systemd-run --unit=training --property=StandardOutput=file:/dev/nvidia0 sleep 999")
    healthy = facts("--become")
    assert healthy["unread"] == {}
    assert healthy["boot_id"] == node.get()["status"]["nodeInfo"]["bootID"]
    assert set(healthy["versions"].values()) == {HOST_DRIVER, None}
    assert (healthy["install_method"], healthy["smi"]["status"], healthy["nvswitch"]) == ("apt", "ok", 4)
    assert [gpu["mig_mode"] for gpu in healthy["gpus"]] == ["disabled"] * 4
    assert healthy["fabric_manager"]["state"] == "active"
    assert healthy["runtime"]["default_is_nvidia"]
    assert healthy["module_options"] == {"nvidia": ["NVreg_RestrictProfilingToAdminUsers=0"]}
    assert [process["name"] for process in healthy["gpu_processes"]] == ["sleep"]
    assert healthy["unattended_upgrades"]["enabled"]
    assert "nvidia-fabricmanager-570" in healthy["unattended_upgrades"]["uncovered"]
    assert facts()["versions"] == healthy["versions"], "without root"

    node.run("unattended-upgrade; systemctl daemon-reload; systemctl restart nvidia-fabricmanager", check=False)
    broken = facts("--become")
    assert (broken["mismatch"], broken["smi"]["status"]) == (True, "mismatch")
    assert (broken["versions"]["loaded"], broken["versions"]["on_disk"]) == (HOST_DRIVER, SECURITY_DRIVER)
    assert [gpu["uuid"] for gpu in broken["gpus"]] == [gpu["uuid"] for gpu in healthy["gpus"]]
    assert broken["fabric_manager"]["log"][0]["details"] == {"client": SECURITY_DRIVER, "module": HOST_DRIVER}
    upgrade = broken["unattended_upgrades"]["upgrades"][-1]
    assert (upgrade["unattended"], upgrade["to_version"]) == (True, SECURITY_DRIVER)
    assert upgrade["time"] >= broken["boot_time"]

    node.reboot()
    cured = facts("--become")
    assert not cured["mismatch"]
    assert cured["boot_time"] >= upgrade["time"]

    run_ansible("ansible-playbook", lab.Lab.inventory, *AS_ADMIN, "gpuops.nvidia.prepare")
    prepared = facts("--become")
    assert prepared["unattended_upgrades"]["uncovered"] == []
    assert prepared["systemd_reload_time"] == cured["systemd_reload_time"]
    node.run("systemctl daemon-reload")
    assert facts("--become")["systemd_reload_time"] > prepared["systemd_reload_time"]

    # The child outlives the kill and keeps the pipes open, as a process that is stuck in the driver does.
    node.run(r"printf '#!/bin/sh\nsleep 9999 & wait\n' >/usr/bin/nvidia-smi")
    assert facts("--become", "--args", "timeout=1")["smi"]["status"] == "timeout"
