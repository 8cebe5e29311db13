"""unattended-upgrades breaks a node, diagnose says how, repair cures it, and prepare keeps it from coming back."""

import pytest

import lab
from support.observer import Observer, resources_of
from support.playbooks import play
from support.state import boot_ids, is_cordoned

pytestmark = pytest.mark.lab

OLD, NEW = lab.packages.HOST_DRIVER, lab.packages.SECURITY_DRIVER


def plugin_pod(cluster, node):
    pods = cluster.api.items(f"/api/v1/namespaces/nvidia-device-plugin/pods?fieldSelector=spec.nodeName={node.name}")
    return next((pod for pod in pods if "deletionTimestamp" not in pod["metadata"]), None)


def restarts(pod):
    return sum(status["restartCount"] for status in pod["status"].get("containerStatuses", ())) if pod else 0


def test_the_incident(start_lab):
    cluster = start_lab("standalone", nodes=2)
    hit, spared = cluster.nodes
    boots = boot_ids(cluster)

    hit.run("unattended-upgrade")
    name = plugin_pod(cluster, hit)["metadata"]["name"]
    cluster.kubectl("delete", "pod", "--namespace=nvidia-device-plugin", name)
    lab.wait_for(lambda: restarts(plugin_pod(cluster, hit)) and not resources_of(hit.get()), "the crash loop", 60)

    findings = play("diagnose", succeeds=False).reports["diagnose"]["findings"]
    (error,) = (finding for finding in findings if finding["severity"] == "error")
    assert (error["id"], error["node"]) == ("driver-version-mismatch", hit.name)
    assert any(f"unattended-upgrades moved the driver from {OLD} to {NEW}" in line for line in error["evidence"])
    assert "A reboot cures it" in error["summary"]

    with Observer(cluster) as seen:
        repaired = play("repair", gpu_confirm=True)
    assert repaired.statuses("repair") == {hit.name: "repaired", spared.name: "skipped"}
    assert spared.name not in seen.ever_out
    assert (hit.boot_id() != boots[hit.name], spared.boot_id()) == (True, boots[spared.name])
    assert (resources_of(hit.get()), is_cordoned(hit)) == ({"nvidia.com/gpu": 4}, False)
    assert hit.run("cat /sys/module/nvidia/version").stdout.strip() == NEW

    play("prepare")
    spared.run("unattended-upgrade")
    assert spared.run("dpkg-query -W -f '${Version}' site-tools").stdout == "1.0-2"
    assert OLD in spared.run("nvidia-smi").stdout
    again = play("repair", gpu_confirm=True)
    assert again.changed == 0
    assert {row["reason"] for row in again.reports["repair"]["nodes"]} == {"it is healthy"}
