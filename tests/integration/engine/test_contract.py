"""The promises, each written once and checked for every operation. Each test goes on from the one before."""

import json
from pathlib import Path

import pytest

import lab
from lab.guest.kube import NODES
from support.contract import done, give_to_flux, ownable, unchanged
from support.observer import Observer
from support.operations import OPERATIONS, OWN_PLAYBOOK
from support.simulated_host import BOOT_ID

TURNS = "/api/v1/namespaces/kube-system/configmaps"
PODS = "/api/v1/namespaces/default/pods"
SECRET = "correct-horse"
# Each of the others shares most of its code with one of these.
QUICK = ("migrate", "rollback", "patch", "blank hosts", "plugin change", "upgrade_driver", "switch to groups")
# For what `set_obstacles` puts in the way.
CONSENT = {
    "gpu_delete_bare_pods": True,
    "gpu_delete_emptydir_data": True,
    "gpu_allow_host_processes": True,
    "gpu_allow_control_plane": True,
    "gpu_allow_controller_node": True,
    "gpu_waive": ["gitops-managed"],
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in OPERATIONS],
)
def cluster(request, tmp_path_factory):
    with OPERATIONS[request.param].cluster(tmp_path_factory.mktemp("cluster"), nodes=3) as cluster:
        cluster.operation = OPERATIONS[request.param]
        set_obstacles(cluster)
        yield cluster


def set_obstacles(cluster):
    """gpu-1 has a pod with data, a Job without retries, a GPU process and the control plane, and gpu-2 runs Ansible.

    Flux owns the objects.
    """
    spec = {"containers": [{"name": "a", "image": "a"}], "volumes": [{"name": "a", "emptyDir": {}}]}
    cluster.api.call("POST", PODS, {"metadata": {"name": "notebook"}, "spec": {**spec, "nodeName": "gpu-1"}})
    training = {"containers": [{"name": "training", "image": "a"}], "restartPolicy": "Never", "nodeName": "gpu-1"}
    job = {"metadata": {"name": "training"}, "spec": {"backoffLimit": 0, "template": {"spec": training}}}
    cluster.api.call("POST", "/apis/batch/v1/namespaces/default/jobs", job)
    cluster.api.label("gpu-1", {"node-role.kubernetes.io/control-plane": ""})
    give_to_flux(cluster, "gpu")
    serving, boot_id = cluster.serving(), Path(BOOT_ID).read_text().strip()
    if cluster.operation.hosts:
        cluster.host("gpu-1").change(facts={"gpu_processes": [{"pid": 7, "name": "train"}]})
        cluster.host("gpu-2").write(BOOT_ID, boot_id)
    else:
        cluster.api.patch(f"{NODES}/gpu-2/status", {"status": {"nodeInfo": {"bootID": boot_id}}})
    lab.wait_for(lambda: cluster.node("gpu-2")["status"]["nodeInfo"].get("bootID") == boot_id, "the boot ID")
    lab.wait_for(lambda: cluster.serving() == serving, "gpu-2 to serve again")


def start(cluster, *arguments, consent=CONSENT, **variables):
    settings = {"gpu_confirm": True, **consent, **cluster.operation.variables, **variables}
    return cluster.start_playbook(cluster.operation.playbook, *arguments, **settings)


def give_turn(cluster, node, operation):
    turns = {"format": 1, "turns": {node: {"operation": operation, "was_cordoned": False, "since": 0}}}
    body = {"metadata": {"name": "gpuops-nvidia-turns"}, "data": {"turns.json": json.dumps(turns)}}
    cluster.api.call("POST", TURNS, body)


def test_check_mode_says_that_there_is_work_and_changes_nothing_and_shows_no_secret(cluster):
    secrets = {
        "gpu_operator_values": {"driver": {"env": [{"name": "NGC", "value": SECRET}]}},
        "gpu_operator_proxy": {"https_proxy": f"bob:{SECRET}/2@proxy:3128"},
        "device_plugin_values": {"podAnnotations": {"login": SECRET}},
    }
    with unchanged(cluster):
        run = start(cluster, "--check", "--diff", "-vv", **secrets)
        assert run.result().changed
    files = list(run.folder.glob("reports/*"))
    assert {(path.suffix, path.stat().st_mode & 0o777) for path in files} == {(".json", 0o600), (".html", 0o600)}
    assert SECRET not in run.output + "".join(path.read_text() for path in files)


def test_without_confirmation_it_only_plans_and_a_launch_takes_nothing_from_the_inventory(cluster, tmp_path):
    (tmp_path / "more.ini").write_text("[gpu_nodes]\n[gpu_nodes:vars]\ngpu_skip_nodes=gpu-1\ngpu_max_unavailable=2\n")
    answers = {"gpu_confirm": "false", "gpu_skip_nodes": "gpu-3", "gpu_max_unavailable": "", "gpu_checks": None}
    with unchanged(cluster):
        result = start(cluster, "--inventory", tmp_path / "more.ini", **answers).result()
    plan = result.reports[cluster.operation.plan or cluster.operation.report]["cluster"]
    assert (plan["order"], plan["max_unavailable"], "Nothing was changed" in result.output) == (["gpu-2"], 2, True)


def test_input_that_cannot_be_what_was_meant_is_refused(cluster):
    wrong = {"gpu_operator_context": "staging", "gpu_drain_timeout": -5, "gpu_wait_for_jobs": {"job": "training"}}
    with unchanged(cluster):
        output = " ".join(start(cluster, **wrong).result(succeeds=False).output.split())
    assert "Use gpu_context" in output and "gpu_drain_timeout is -5" in output and "Give a label selector" in output


def test_all_that_would_do_harm_is_refused_at_once(cluster, tmp_path):
    operation = cluster.operation
    give_turn(cluster, "gpu-3", "another")
    (tmp_path / "more.ini").write_text("gpu-2 gpu_context=it gpu_delete_bare_pods=true\n")
    expected = {
        "bare-pods": operation.drains,
        "emptydir-data": operation.drains,
        "controller-on-node": operation.drains,
        "only-control-plane": operation.hosts and operation.drains,
        "host-gpu-processes": operation.reboots,
        "gitops-managed": operation.edits_objects and operation.report == "device_plugin",
        "settings-differ": True,
        "node-in-other-turn": True,
        "check-invalid": True,
        "skip-node-unknown": True,
        "setting-misspelt": True,
    }
    wrong = {"gpu_checks": [{"a": 1}], "gpu_skip_nodes": ["typo"], "gpu_wait_for_job": "a", "gpu_confrim": True}

    try:
        with unchanged(cluster):
            result = start(cluster, "--inventory", tmp_path / "more.ini", consent={}, **wrong).result(succeeds=False)
    finally:
        cluster.api.call("DELETE", f"{TURNS}/gpuops-nvidia-turns")

    assert result.errors(operation.plan or operation.report) == {name for name, due in expected.items() if due}
    assert "gpu_context: 'it'" in result.output and "gpu_delete_bare_pods: '" in result.output
    assert ("of the Job training" in result.output) == operation.drains
    assert "value-unknown" in result.findings(operation.plan or operation.report)
    through_git = operation.edits_objects and operation.report != "device_plugin"
    assert ("gitops-commit" in result.findings(operation.plan or operation.report)) == through_git


def test_what_another_tool_owns_is_never_written(cluster):
    operation, before = cluster.operation, ownable(cluster)
    try:
        if not operation.edits_objects or operation.report == "rollback":
            pytest.skip("Its nodes need nothing of an object that has an owner.")
        with Observer(cluster) as seen:
            # The waiver tells `device_plugin` that the owner is paused, and means nothing to the others.
            refuses = operation.report == "device_plugin"
            result = start(cluster, **({"gpu_waive": []} if refuses else {})).result(succeeds=False)
        assert result.errors(operation.report) == {"gitops-managed" if refuses else "gitops-pending"}
        assert (ownable(cluster), seen.ever_out) == (before, set())
    finally:
        give_to_flux(cluster, None)


def test_a_failed_proof_stops_the_run_and_the_node_goes_back_if_it_can(cluster):
    """The turn of a deleted Node stands in the way, too."""
    operation = cluster.operation
    give_turn(cluster, "deleted", "migrate")
    cluster.set_fault("gpu-1", **{"fails-proof": "yes"})

    with Observer(cluster, [{}] if operation.hosts == "clean" else operation.coming) as seen:  # it is blank again
        run = start(cluster, gpu_on_failure="rollback")
        run.wait_until(lambda: "Note the failure" in run.output or not run.running, "the failure")
        cluster.set_fault("gpu-1", **{"fails-proof": None})
        result = run.result(succeeds=False)

    assert result.errors(operation.report) == {"node-failed"} and "test pod failed on gpu-1" in result.output
    assert result.statuses(operation.report)["gpu-1"] == ("rolled-back" if operation.goes_back else "failed")
    assert (cluster.cordoned(), seen.ever_cordoned) == ([] if operation.goes_back else ["gpu-1"], {"gpu-1"})
    assert not (operation.goes_back and done(cluster))
    seen.assert_safe(limit=1)
    if operation.playbook == OWN_PLAYBOOK:  # it has no way back of its own
        assert cluster.play("rollback", gpu_confirm=True, **CONSENT).statuses("rollback")["gpu-1"] == "rolled-back"


def test_a_frozen_run_is_continued_by_a_canary_run_and_changes_nothing_when_it_wakes(cluster):
    step, first = cluster.operation.host_step, cluster.host("gpu-1")
    if step:
        first.pause_before(step)

    with Observer(cluster, cluster.operation.coming) as seen:
        frozen = start(cluster, gpu_skip_nodes="gpu-2, gpu-3")
        try:
            frozen.wait_until(
                lambda: first.paused if step else "Should this run break off" in frozen.output, "the first turn"
            )
            frozen.freeze()
            cluster.expire_lease()
            report = start(cluster, gpu_canary=True).result().reports[cluster.operation.report]["cluster"]
            assert (done(cluster), cluster.cordoned()) == (["gpu-1"], [])
            assert (report["canary"], report["left_out"]) == ("gpu-1", ["gpu-2", "gpu-3"])
            if step:
                first.resume()
            with unchanged(cluster):
                frozen.thaw()
                output = frozen.result(succeeds=False).output
        finally:
            frozen.kill()

    assert "turn on the host has ended" in output if step else "lost its lease" in output
    seen.assert_safe(limit=1)
    assert seen.ever_cordoned == {"gpu-1"}
    assert all(cordoned for name in cluster.names if step for _step, cordoned in cluster.host(name).steps)


def test_a_check_that_a_nodes_turn_breaks_keeps_the_next_node_from_starting_in_any_run(cluster):
    operation = cluster.operation
    settings = {
        "gpu_checks": [{"kind": "Node", "expression": "metadata.labels.broken != 'yes'", "timeout": 1}],
        "gpu_max_unavailable": 2,
    }
    with Observer(cluster, cluster.operation.coming) as seen:
        run = start(cluster, **settings)
        run.wait_until(lambda: cluster.cordoned() == ["gpu-2"], "the cordon")
        cluster.api.label("gpu-2", {"broken": "yes"})
        assert run.result(succeeds=False).errors(operation.report) == {"check-failed"}
    assert (done(cluster), cluster.cordoned(), seen.ever_cordoned) == (["gpu-1", "gpu-2"], [], {"gpu-2"})
    with unchanged(cluster):
        assert start(cluster, **settings).result(succeeds=False).errors(operation.plan or operation.report) == {
            "check-failed"
        }


def test_a_failed_check_fails_the_run_and_a_second_run_changes_nothing(cluster):
    check = {"kind": "Node", "expression": "metadata.name == 'none'", "timeout": 1}
    result = start(cluster, gpu_checks=[check]).result(succeeds=False)
    assert result.errors(cluster.operation.report) == {"check-failed"}
    lab.wait_for(lambda: done(cluster) == cluster.names, "every node to be done", 10)

    again = start(cluster, gpu_checks=[{"name": "up", "kind": "Node", "expression": "metadata.name"}]).result()
    assert (again.changed, again.reports[cluster.operation.report]["cluster"]["checks_passed"]) == (0, ["up"])
    assert not any("gpuops.nvidia/checks" in node["metadata"]["annotations"] for node in cluster.api.items(NODES))
    assert cluster.cordoned() == []
