"""`status` in each phase of a migration that is killed again and again. Each test goes on from the one before."""

import json

import pytest

import lab
from lab.guest.kube import NODES
from support.operations import OLD
from support.simulated_cluster import SimulatedCluster
from support.simulated_host import DRIVER

pytestmark = pytest.mark.slow
SETTINGS = {"gpu_confirm": True, "gpu_driver_version": OLD}
KERNEL = "6.8.0-40-generic"
COLUMNS = ("status", "phase", "driver_owner", "driver_after", "cordoned", "way_back")
WAITING = ("serving", "pending", "host", None, False, None)  # outside the limit, its host was never read
MIGRATED = ("serving", "done", "operator", OLD, False, True)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), 2, hosts="standalone") as cluster:
        yield cluster


def status(cluster):
    """The two nodes' columns, and the cluster's part. The inventory's SSH client always fails."""
    report = cluster.play("status", ansible_connection="ssh").reports["status"]
    assert (report["origin"]["context"], report["unseen"], report["findings"]) == ("it", [], [])
    assert [row["kernel"] for row in report["nodes"]] == [KERNEL] * 2
    return [tuple(row[key] for key in COLUMNS) for row in report["nodes"]], report["cluster"]


def outlook(found):
    turns = {turn["node"]: turn["operation"] for turn in found["turns"]}
    return found["lease"] and found["lease"]["at_work"], turns, found["next"]["playbook"]


def phase(cluster):
    return cluster.node("gpu-1")["metadata"]["labels"].get("gpuops.nvidia/phase")


def start(cluster, playbook="migrate"):
    cluster.expire_lease()
    return cluster.start_playbook(playbook, "--limit=gpu-1", **SETTINGS)


def kill_when(run, condition):
    try:
        run.wait_until(condition, "the moment of the kill")
    finally:
        run.kill()


def test_before_the_migration(cluster):
    rows, found = status(cluster)
    assert rows == [("serving", None, "host", None, False, None)] * 2
    assert outlook(found) == (None, {}, "diagnose")


def test_in_the_drain(cluster):
    path = "/api/v1/namespaces/default/pods"
    spec = {"containers": [{"name": "training", "image": "a"}], "nodeName": "gpu-1"}
    cluster.api.call("POST", path, {"metadata": {"name": "slow", "finalizers": ["example.com/hold"]}, "spec": spec})
    run = cluster.start_playbook("migrate", "--limit=gpu-1", gpu_delete_bare_pods=True, **SETTINGS)
    try:
        run.wait_until(cluster.cordoned, "the cordon")
        assert outlook(status(cluster)[1]) == (True, {"gpu-1": "migrate"}, "status")
    finally:
        run.kill()
    rows, found = status(cluster)
    cluster.api.patch(f"{path}/slow", {"metadata": {"finalizers": None}})
    assert rows == [("out", "pending", "host", DRIVER, True, None), WAITING]
    assert outlook(found) == (False, {"gpu-1": "migrate"}, "migrate")


def test_drained_and_status_changes_nothing(cluster):
    host = cluster.host("gpu-1")
    host.pause_before("nvidia_driver_purge")
    kill_when(start(cluster), lambda: host.paused)
    host.resume()

    def stored():
        ours = (f"/api/v1/namespaces/kube-system/{kind}" for kind in ("secrets", "configmaps"))
        lists = [cluster.api.items(path) for path in ours]
        leases = cluster.api.items("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")
        nodes = [(node["metadata"]["annotations"], node["spec"]) for node in cluster.api.items(NODES)]
        return lists, [lease for lease in leases if "gpuops" in lease["metadata"]["name"]], nodes

    before = stored()
    rows, found = status(cluster)
    assert stored() == before
    assert rows[0] == ("out", "drained", "host", None, True, True)
    assert outlook(found) == (False, {"gpu-1": "migrate"}, "migrate")


def test_cleaned(cluster):
    kill_when(start(cluster), lambda: phase(cluster) == "cleaned")
    cluster.expire_lease()
    rows, found = status(cluster)
    assert rows[0] == ("out", "cleaned", None, None, True, True)
    assert outlook(found) == (None, {"gpu-1": "migrate"}, "migrate")


def test_handed_over(cluster):
    kill_when(start(cluster), lambda: phase(cluster) == "handed-over")
    cluster.expire_lease()
    lab.wait_for(lambda: cluster.versions()[0] == OLD, "the operator's driver")
    rows, found = status(cluster)
    assert rows[0] == ("out", "handed-over", "operator", OLD, True, True)
    assert outlook(found) == (None, {"gpu-1": "migrate"}, "migrate")


def test_done_on_one_node_and_the_run_keeps_a_copy_of_its_report(cluster):
    run = start(cluster)
    report = run.result().reports["migrate"]
    (copy,) = run.folder.glob("reports/history/*.json")
    assert json.loads(copy.read_text()) == report
    rows, found = status(cluster)
    assert rows == [MIGRATED, WAITING]
    assert (outlook(found), found["migration"]) == ((None, {}, "migrate"), "open")


def test_rolling_back(cluster):
    kill_when(start(cluster, "rollback"), lambda: phase(cluster) == "rolling-back")
    cluster.expire_lease()
    rows, found = status(cluster)
    assert (rows[0][:2], rows[0][4:]) == (("out", "rolling-back"), (True, True))
    assert outlook(found) == (None, {"gpu-1": "rollback"}, "rollback")


def test_finished_and_a_run_without_work_keeps_no_copy(cluster):
    cluster.play("migrate", gpu_max_unavailable=2, **SETTINGS)
    rows, found = status(cluster)
    assert (rows, outlook(found), found["migration"]) == ([MIGRATED] * 2, (None, {}, "discard_snapshots"), "finished")
    again = cluster.start_playbook("migrate", **SETTINGS)
    assert "migrate" in again.result().reports and not (again.folder / "reports/history").exists()


def test_without_a_way_back(cluster):
    cluster.play("discard_snapshots", gpu_confirm=True)
    rows, found = status(cluster)
    assert (rows, outlook(found)) == ([(*MIGRATED[:-1], False)] * 2, (None, {}, "diagnose"))
