"""One cluster through its whole life: planned, migrated, verified, and rolled back. The tests build on each other."""

import pytest

from support.observer import Observer
from support.playbooks import play
from support.state import assert_migrated, boot_ids, is_cordoned, phase_of, plugins_on, refusals, whole_state

pytestmark = pytest.mark.lab

NODES = ["gpu-1", "gpu-2", "gpu-3"]
WORKLOAD_CHECK = {
    "namespace": "default",
    "selector": "app=gpu-workload",
    "expression": "status.phase == 'Running'",
    "log_pattern": "^GPU 0: ",
}


@pytest.fixture(scope="module")
def cluster(start_lab):
    return start_lab("standalone", nodes=3)


@pytest.fixture(scope="module")
def start(cluster):
    return {"state": whole_state(cluster), "boots": boot_ids(cluster)}


@pytest.mark.parametrize(("arguments", "confirm"), [(("--check", "--diff"), True), ((), False)])
def test_checking_or_not_confirming_changes_nothing(cluster, start, arguments, confirm):
    result = play("migrate", *arguments, gpu_confirm=confirm)

    plan = result.reports["plan"]
    assert plan["cluster"]["order"] == NODES
    assert (plan["cluster"]["total_gpu_count"], plan["cluster"]["lowest_gpu_count"]) == (12, 8)
    assert {"nvidia-driver-570", "nvidia-container-toolkit"} <= set(plan["nodes"][0]["details"]["packages"])
    assert (whole_state(cluster), boot_ids(cluster)) == (start["state"], start["boots"])


def test_the_cluster_keeps_serving_through_a_migration(cluster, start):
    with Observer(cluster) as seen:
        result = play("migrate", gpu_confirm=True, gpu_checks=[WORKLOAD_CHECK])

    seen.assert_safe(limit=1)
    assert seen.ever_out == set(NODES)
    assert {node: len(starts) for node, starts in seen.plugin_starts.items()} == dict.fromkeys(NODES, 1)
    assert seen.after == seen.before == {node: {"nvidia.com/gpu": 4} for node in NODES}
    for node, row in zip(cluster.nodes, result.reports["migrate"]["nodes"], strict=True):
        assert_migrated(cluster, node)
        assert (row["status"], row["driver_before"], row["driver_after"]) == ("migrated", "570.172.08", "580.126.20")
        assert row["seconds_out"] > 0
    state = whole_state(cluster)
    assert list(state["releases"]) == ["gpu-operator"]
    assert state["runtime classes"]["/nvidia"][0] == "nvidia"


def test_a_second_migration_changes_nothing(cluster):
    before = whole_state(cluster), boot_ids(cluster)

    result = play("migrate", gpu_confirm=True)

    assert result.changed == 0
    assert result.statuses("migrate") == dict.fromkeys(NODES, "skipped")
    assert (whole_state(cluster), boot_ids(cluster)) == before


def test_verify_tells_a_busy_node_from_a_wrong_one(cluster, tmp_path):
    pods = cluster.api.items("/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName=gpu-1")
    container = {**cluster.api.items("/api/v1/namespaces/default/pods")[0]["spec"]["containers"][0], "volumeMounts": []}
    container["resources"] = {"limits": {"nvidia.com/gpu": 4 - len(pods)}}
    spec = {"nodeName": "gpu-1", "containers": [container]}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hog"}, "spec": spec})
    wrong = tmp_path / "wrong.yml"
    wrong.write_text("gpu_nodes: {hosts: {gpu-3: {gpu_expected_resources: {nvidia.com/gpu: 8}}}}")
    failing = {**WORKLOAD_CHECK, "log_pattern": "never logged", "timeout": 0}

    result = play("verify", "--inventory", wrong, succeeds=False, gpu_checks=[failing])

    assert result.statuses("verify") == {"gpu-1": "busy", "gpu-2": "verified", "gpu-3": "failed"}
    assert result.errors("verify") == {"node-not-verified", "check-failed"}
    cluster.kubectl("delete", "pod", "hog")  # it fails if verify has evicted the pod


def test_one_node_goes_back_after_the_finish(cluster, start):
    with Observer(cluster) as seen:
        play("rollback", "--limit", "gpu-2", gpu_confirm=True)

    seen.assert_safe(limit=1)
    assert whole_state(cluster)["gpu-2"] == start["state"]["gpu-2"]
    assert [plugins_on(cluster, node) for node in cluster.nodes] == [
        ["gpu-operator"],
        ["nvidia-device-plugin"],
        ["gpu-operator"],
    ]
    assert (phase_of(cluster.node("gpu-2")), is_cordoned(cluster.node("gpu-2"))) == ("pending", False)


def test_an_open_migration_refuses_other_settings(cluster):
    newer = cluster.variables["gpu_operator_chart"].replace("v26.3.3", "v26.7.0")
    errors = refusals(
        cluster, "migrate", gpu_operator_chart=newer, gpu_operator_chart_version="26.7.0", gpu_driver_owner="host"
    )
    assert errors >= {"chart-version-differs", "driver-owner-changed", "drivers-would-restart"}


def test_the_last_nodes_go_back_together_and_leave_no_trace(cluster, start):
    with Observer(cluster) as seen:
        play("rollback", gpu_confirm=True, gpu_max_unavailable="67%")

    seen.assert_safe(limit=2)
    assert seen.most_out == {"gpu-1", "gpu-3"}
    assert whole_state(cluster) == start["state"]
    assert "GPU 0: " in cluster.run_gpu_pod("gpu-1")
