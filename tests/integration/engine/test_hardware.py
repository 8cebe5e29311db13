"""The hardware's health through whole runs, on simulated hosts and a real control plane."""

import json

import pytest

from lab.guest.kube import NODES
from support.diagnosis_cases import sick
from support.simulated_cluster import SimulatedCluster

pytestmark = pytest.mark.slow

SETTINGS = {"gpu_confirm": True, "gpu_driver_version": "580.126.20"}


@pytest.fixture
def cluster(tmp_path):
    with SimulatedCluster(tmp_path, nodes=1, hosts="standalone") as cluster:
        yield cluster


def is_cordoned(cluster):
    return cluster.api.get(f"{NODES}/gpu-1")["spec"].get("unschedulable", False)


def test_a_new_fault_keeps_the_node_cordoned_in_every_run_and_an_old_one_does_not(cluster):
    host, old = cluster.host("gpu-1"), {"slowdown": ["HW Power Brake Slowdown"]}
    host.change(facts=sick(**old))
    host.pause_before("nvidia_driver_purge")
    run = cluster.start_playbook("migrate", **SETTINGS)
    run.wait_until(lambda: host.paused, "the purge")
    host.change(facts=sick(**old, remap_failed=True))
    host.resume()

    first = run.result(succeeds=False)
    assert "hardware-already-faulty" in [found["id"] for found in first.reports["plan"]["findings"]]
    for result in (first, cluster.play("migrate", succeeds=False, **SETTINGS)):
        assert "a memory row could not be remapped" in json.dumps(result.reports["migrate"])
        assert is_cordoned(cluster)

    host.change(facts=sick(**old))
    cluster.play("migrate", **SETTINGS)
    assert not is_cordoned(cluster)


def test_repair_reboots_for_a_pending_remap_until_it_is_gone(cluster):
    host = cluster.host("gpu-1")
    host.change(facts=sick(remap_pending=True))
    result = cluster.play("repair", succeeds=False, gpu_confirm=True)
    assert "a row remap waits for a reset" in result.reports["repair"]["nodes"][0]["reason"]
    assert (host.steps, is_cordoned(cluster)) == ([("reboot", True)], True)

    host.change(facts={})
    cluster.play("repair", gpu_confirm=True)
    assert not is_cordoned(cluster)


def test_a_resource_slice_is_read_from_the_cluster_and_refuses_the_node(cluster):
    pool = {"name": "gpu-1", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "gpu-1", "pool": pool, "devices": [{"name": "gpu-0"}]}
    cluster.api.call("POST", "/apis/resource.k8s.io/v1/resourceslices", {"metadata": {"name": "a"}, "spec": spec})
    findings = cluster.play("migrate", succeeds=False, **SETTINGS).reports["plan"]["findings"]
    assert [(f["id"], f["node"]) for f in findings if f["severity"] == "error"] == [("node-uses-dra", "gpu-1")]
