"""The promises, each written once and checked for every operation. Those that change the cluster come last."""

import contextlib
import json

import pytest

import lab
from lab.guest.kube import NODES
from support.observer import Observer
from support.operations import OPERATIONS
from support.simulated_cluster import SimulatedCluster

TURNS = "/api/v1/namespaces/kube-system/configmaps"
PODS = "/api/v1/namespaces/default/pods"
IN_EVERY_RUN = ("migrate", "upgrade_driver")


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=() if name in IN_EVERY_RUN else pytest.mark.slow) for name in OPERATIONS],
)
def cluster(request, tmp_path_factory):
    operation = OPERATIONS[request.param]
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=3, hosts=operation.hosts) as cluster:
        if operation.before:
            cluster.play(operation.before[0], **operation.before[1])
        cluster.operation = operation
        yield cluster


def start(cluster, *arguments, **variables):
    settings = {"gpu_confirm": True, **cluster.operation.variables, **variables}
    return cluster.start_playbook(cluster.operation.playbook, *arguments, **settings)


def done(cluster):
    return [name for name in cluster.names if cluster.operation.is_done(cluster, name)]


def state(cluster):
    """All that a run could change."""
    nodes = [(n["metadata"]["labels"], n["metadata"]["annotations"], n["spec"]) for n in cluster.api.items(NODES)]
    stored = [item for kind in ("secrets", "configmaps") for item in cluster.api.items(f"/api/v1/{kind}")]
    hosts = [cluster.host(name).contents() for name in cluster.names if cluster.operation.hosts]
    return nodes, [item["metadata"]["resourceVersion"] for item in stored], hosts


@contextlib.contextmanager
def unchanged(cluster):
    before = state(cluster)
    yield
    assert state(cluster) == before


def give_turn(cluster, node, operation):
    turns = {"format": 1, "turns": {node: {"operation": operation, "was_cordoned": False, "since": 0}}}
    body = {"metadata": {"name": "gpuops-nvidia-turns"}, "data": {"turns.json": json.dumps(turns)}}
    cluster.api.call("POST", TURNS, body)


def test_check_mode_says_that_there_is_work_and_changes_nothing(cluster):
    with unchanged(cluster):
        assert start(cluster, "--check", "--diff").result().changed


def test_a_second_name_for_a_setting_is_refused(cluster):
    with unchanged(cluster):
        assert "Use gpu_context" in start(cluster, gpu_operator_context="staging").result(succeeds=False).output
        versions = {"gpu_driver_version": "580.126.20", "gpu_operator_driver_version": "580.82.07"}
        assert "580.82.07. Set one." in start(cluster, **versions).result(succeeds=False).output


def test_all_that_would_do_harm_is_refused_at_once(cluster, tmp_path):
    operation = cluster.operation
    spec = {
        "nodeName": "gpu-1",
        "containers": [{"name": "a", "image": "a"}],
        "volumes": [{"name": "a", "emptyDir": {}}],
    }
    cluster.api.call("POST", PODS, {"metadata": {"name": "notebook"}, "spec": spec})
    give_turn(cluster, "gpu-3", "another")
    (tmp_path / "more.ini").write_text("gpu-2 gpu_context=it\n")
    expected = {
        "bare-pods",
        "emptydir-data",
        "settings-differ",
        "node-in-other-turn",
        "check-invalid",
        "skip-node-unknown",
    }
    if operation.reboots:
        cluster.host("gpu-2").change(facts={"gpu_processes": [{"pid": 7, "name": "train"}]})
        expected.add("host-gpu-processes")

    try:
        with unchanged(cluster):
            run = start(cluster, "--inventory", tmp_path / "more.ini", gpu_checks=[{"a": 1}], gpu_skip_nodes=["typo"])
            assert run.result(succeeds=False).errors(operation.plan or operation.report) == expected
    finally:
        cluster.api.call("DELETE", f"{PODS}/notebook", {"gracePeriodSeconds": 0})
        cluster.api.call("DELETE", f"{TURNS}/gpuops-nvidia-turns")
        if operation.reboots:
            cluster.host("gpu-2").change(facts={})


def test_a_frozen_run_is_continued_within_the_budget_and_changes_nothing_when_it_wakes(cluster):
    """A turn of a deleted Node and a skip list stand in both runs' way."""
    step, first = cluster.operation.host_step, cluster.host("gpu-1")
    give_turn(cluster, "deleted", "migrate")
    if step:
        first.pause_before(step)

    with Observer(cluster) as seen:
        frozen = start(cluster, gpu_skip_nodes=["gpu-3"])
        try:
            frozen.wait_until(lambda: first.paused if step else cluster.cordoned(), "the first turn")
            frozen.freeze()
            cluster.expire_lease()
            start(cluster, gpu_skip_nodes=["gpu-3"]).result()
            assert (done(cluster), cluster.cordoned()) == (["gpu-1", "gpu-2"], [])
            if step:
                first.resume()
            with unchanged(cluster):
                frozen.thaw()
                output = frozen.result(succeeds=False).output
        finally:
            frozen.kill()

    assert "turn on the host has ended" in output if step else "lost its lease" in output
    seen.assert_safe(limit=1)
    assert "gpu-3" not in seen.ever_cordoned
    assert all(cordoned for name in cluster.names if step for _step, cordoned in cluster.host(name).steps)


def test_a_failed_check_fails_the_run_and_a_second_run_changes_nothing(cluster):
    check = {"kind": "Node", "expression": "metadata.name == 'none'", "timeout": 1}
    result = start(cluster, gpu_checks=[check]).result(succeeds=False)
    assert result.errors(cluster.operation.report) == {"check-failed"}
    lab.wait_for(lambda: done(cluster) == cluster.names, "every node to be done", 10)

    assert start(cluster).result().changed == 0
    assert cluster.cordoned() == []
