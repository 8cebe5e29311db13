"""Domains, windows, busy nodes and hooks, for every operation. Each test goes on from the one before."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import lab
from support.contract import done, unchanged
from support.observer import Observer
from support.operations import OPERATIONS, OWN_PLAYBOOK

RACKS = {"gpu-1": "a", "gpu-2": "a", "gpu-3": "b", "gpu-4": "b"}
PODS = "/api/v1/namespaces/default/pods"
TURN = "{{ gpu_turn.node }} {{ gpu_turn.operation }}"
PACE = {"gpu_topology_key": "example.com/rack", "gpu_max_unavailable": 2, "gpu_wait_for_jobs": "job=training"}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=() if name == "upgrade_driver" else pytest.mark.slow) for name in OPERATIONS],
)
def cluster(request, tmp_path_factory):
    with OPERATIONS[request.param].cluster(tmp_path_factory.mktemp("cluster"), nodes=4) as cluster:
        cluster.operation = OPERATIONS[request.param]
        for name, rack in RACKS.items():
            cluster.api.label(name, {PACE["gpu_topology_key"]: rack})
        spec = {"containers": [{"name": "training", "image": "a"}], "restartPolicy": "Never", "nodeName": "gpu-1"}
        volumes = [{"name": "shm", "emptyDir": {}}]
        metadata = {"name": "training", "labels": {"job": "training"}}
        cluster.api.call("POST", PODS, {"metadata": metadata, "spec": {**spec, "volumes": volumes}})
        yield cluster


def start(cluster, *arguments, **variables):
    settings = {"gpu_confirm": True, "gpu_second_reboot": False, **PACE, **cluster.operation.variables, **variables}
    return cluster.start_playbook(cluster.operation.playbook, *arguments, **settings)


def plan_of(cluster, result):
    return result.reports[cluster.operation.plan or cluster.operation.report]


def hooks(cluster, **then):
    """Each notes its call, and then runs the shell code that is given for it."""
    files = {}
    for hook in ("before_drain", "while_drained", "after_return", "on_failure"):
        script = f"echo {hook} {TURN} >>{cluster.folder}/calls; {then.get(hook, '')}"
        files[hook] = cluster.folder / f"{hook}.yml"
        files[hook].write_text(json.dumps([{"ansible.builtin.shell": script, "delegate_to": "localhost"}]))
    (cluster.folder / "calls").write_text("")
    return {hook: str(path) for hook, path in files.items()}


def calls(cluster):
    lines = [line.split() for line in (cluster.folder / "calls").read_text().splitlines()]
    assert {operation for _hook, _node, operation in lines} <= {cluster.operation.report}
    return [f"{hook} {node}" for hook, node, _operation in lines]


def only_for_playbooks_and_roles(cluster):
    if cluster.operation.playbook == OWN_PLAYBOOK:
        pytest.skip("a module runs no task files, and the first test has seen it refuse them")


def test_a_key_that_no_node_has_and_a_hook_that_pauses_are_refused(cluster):
    (cluster.folder / "pause.yml").write_text("- block: [{ansible.builtin.pause: {seconds: 1}}]\n")
    wrong = {"gpu_topology_key": "rack", "gpu_hooks": {"before_drain": str(cluster.folder / "pause.yml")}}
    with unchanged(cluster):
        result = start(cluster, **wrong).result(succeeds=False)
    assert {found["id"] for found in plan_of(cluster, result)["findings"]} >= {"topology-key-unknown", "hook-invalid"}
    assert "Did you mean example.com/rack?" in result.output


def test_outside_the_window_nothing_changes_and_the_plan_has_the_schedule(cluster):
    opens = datetime.now(UTC) + timedelta(hours=2)
    with unchanged(cluster):
        result = start(cluster, gpu_window=f"{opens:%H:%M}-{opens + timedelta(hours=1):%H:%M} UTC").result()
    plan = plan_of(cluster, result)
    assert f"The next opens on {opens:%a %Y-%m-%d %H:%M} UTC." in plan["cluster"]["schedule"][-1]
    assert plan["cluster"]["left_out"] == sorted(RACKS)
    if cluster.operation.drains:
        (busy,) = (row for row in plan["nodes"] if row["node"] == "gpu-1")
        assert "waits for 1 pod" in busy["reason"] and "default/training" not in busy["details"]["evictions"]
        assert plan["cluster"]["order"][-1] == "gpu-1" or cluster.operation.playbook == OWN_PLAYBOOK


def test_a_failing_hook_before_the_drain_leaves_the_node_untouched(cluster):
    only_for_playbooks_and_roles(cluster)
    with Observer(cluster) as seen:
        failing = hooks(cluster, before_drain="false", on_failure="false")
        result = start(cluster, "--limit", "gpu-2", gpu_hooks=failing).result(succeeds=False)
    assert result.errors(cluster.operation.report) == {"node-failed"}
    assert (seen.ever_cordoned, done(cluster), calls(cluster)) == (
        set(),
        [],
        ["before_drain gpu-2", "on_failure gpu-2"],
    )


def test_a_run_that_is_killed_in_the_last_hook_still_owes_it(cluster):
    only_for_playbooks_and_roles(cluster)
    killed = start(cluster, "--limit", "gpu-2", gpu_hooks=hooks(cluster, after_return="sleep 600"))
    killed.wait_until(lambda: "after_return gpu-2" in calls(cluster), "the hook")
    killed.kill()
    drained = ["while_drained gpu-2"] * cluster.operation.drains
    assert calls(cluster) == ["before_drain gpu-2", *drained, "after_return gpu-2"]
    cluster.expire_lease()
    start(cluster, "--limit", "gpu-2", gpu_hooks=hooks(cluster)).result()
    assert (calls(cluster), done(cluster)) == (["after_return gpu-2"], ["gpu-2"])
    assert "gpuops.nvidia/after-return" not in cluster.node("gpu-2")["metadata"]["annotations"]
    events = cluster.client("kubectl", "describe", "node", "gpu-2").partition("Events:")[2]
    assert "TurnStarted" in events and "TurnEnded" in events and f"gpuops.nvidia.{cluster.operation.report}" in events


def test_a_busy_node_is_deferred_and_a_domain_with_a_node_down_is_named(cluster):
    if cluster.operation.hosts in ("bare", "clean") and not cluster.operation.before:
        pytest.skip("these nodes serve nothing yet, so their turns cost a domain nothing")
    cluster.cordon("gpu-4")
    limit = "gpu-1,gpu-2,gpu-3" if cluster.operation.drains else "gpu-2,gpu-3"
    with Observer(cluster) as seen:
        result = start(cluster, "--limit", limit, gpu_on_busy="defer").result(succeeds=False)
    cluster.cordon("gpu-4", False)
    report = result.reports[cluster.operation.report]
    (blocked,) = (found for found in report["findings"] if found["severity"] == "error")
    assert (blocked["id"], blocked["node"]) == ("domain-blocked", "gpu-3") and "rack=b" in blocked["evidence"][0]
    assert (done(cluster), seen.ever_cordoned - {"gpu-2"}) == (["gpu-2"], {"gpu-4"})
    assert "gpu-1" in report["cluster"]["left_out"]


def test_a_busy_node_waits_cordoned_and_no_two_of_a_rack_are_out(cluster):
    in_turn = cluster.operation.playbook == OWN_PLAYBOOK  # its play has `serial: 1`
    with Observer(cluster, cluster.operation.coming) as seen:
        run = start(cluster)
        if cluster.operation.drains:
            run.wait_until(lambda: "waiting for default/training" in run.output, "the wait")
            run.wait_until(lambda: in_turn or len(cluster.cordoned()) == 2, "a node of the other rack", 60)
            assert "gpu-1" in cluster.cordoned()
            cluster.api.call("DELETE", f"{PODS}/training")
        assert "node 2 of " in run.result().output
    lab.wait_for(lambda: done(cluster) == cluster.names, "every node to be done", 10)
    seen.assert_safe(limit=2)
    assert all(len({RACKS[name] for name in nodes}) == len(nodes) for nodes in seen.cordoned_together)
    assert max(map(len, seen.cordoned_together)) == 2 or in_turn
