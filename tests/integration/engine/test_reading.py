"""How a plan reads the hosts, and what becomes of one that can't be read."""

import json

import pytest

from support.simulated_cluster import SimulatedCluster
from support.simulated_host import CONFIG

VERSION = {"gpu_driver_version": "580.126.20"}


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=2, hosts="standalone") as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.host("gpu-2").change(unreachable=False)


def evidence(result, finding):
    return {f["node"]: " ".join(f["evidence"]) for f in result.reports["plan"]["findings"] if f["id"] == finding}


def write(tmp_path, *plays):
    (playbook := tmp_path / "playbook.yml").write_text(json.dumps(plays))
    return playbook


def test_a_host_has_one_task_and_an_unreachable_one_is_a_finding(cluster):
    cluster.host("gpu-2").change(unreachable=True)

    result = cluster.play("plan", succeeds=False, **VERSION)

    assert evidence(result, "host-unreachable") == {"gpu-2": "No route to host"}
    details = {row["node"]: row["details"] for row in result.reports["plan"]["nodes"]}["gpu-1"]
    assert details["packages"] and [change["path"] for change in details["config_changes"]] == [CONFIG]
    recap = result.output.partition("PLAY RECAP")[2].partition("gpu-2")[2].split()
    assert {"ok=1", "skipped=0", "ignored=1"} <= set(recap)


def test_a_skipped_host_is_not_reached(cluster):
    cluster.host("gpu-2").change(unreachable=True)

    assert "No route to host" not in cluster.play("plan", "--check", gpu_skip_nodes="gpu-2", **VERSION).output


def test_a_confirmed_run_waits_for_a_host_that_is_rebooting(cluster):
    cluster.host("gpu-2").change(unreachable=True)
    run = cluster.start_playbook("migrate", "-vvv", gpu_confirm=True)  # without a version, its plan refuses
    run.wait_until(lambda: "attempting ping module test" in run.output, "the wait for the host")

    cluster.host("gpu-2").change(unreachable=False)

    assert run.result(succeeds=False).errors("plan") == {"driver-version-missing"}


def test_a_host_that_stays_away_is_a_finding_after_the_wait(cluster):
    cluster.host("gpu-2").change(unreachable=True)

    result = cluster.play("migrate", succeeds=False, gpu_confirm=True, gpu_connect_timeout=1, **VERSION)

    assert evidence(result, "host-unreachable") == {"gpu-2": "No route to host"}


def test_a_rehearsal_that_breaks_fails_its_host_and_leaves_no_plan(cluster):
    result = cluster.play("plan", succeeds=False, host_driver_purge_allow_removal="{{ undefined_list }}", **VERSION)

    assert "undefined_list" in result.output and "ignoring" not in result.output and not result.reports


def test_components_that_contradict_the_drivers_owner_are_refused(cluster):
    result = cluster.play("plan", succeeds=False, host_driver_purge_components=["toolkit"], **VERSION)

    assert "must be rehearsed with" in result.output


def test_a_host_is_not_judged_by_an_earlier_playbooks_reading(cluster, tmp_path):
    plan = {"import_playbook": "gpuops.nvidia.plan"}
    spoil = {"hosts": "gpu-2", "gather_facts": False, "tasks": [{"set_fact": {"ansible_connection": "no-such"}}]}

    result = cluster.play(write(tmp_path, plan, spoil, plan), succeeds=False, **VERSION)

    assert list(evidence(result, "host-unreachable")) == ["gpu-2"]


def test_a_repair_reboots_the_boot_that_its_plan_has_read(tmp_path):
    with SimulatedCluster(tmp_path, nodes=1, hosts="standalone") as cluster:
        cluster.host("gpu-1").change(installed="570.195.03")

        result = cluster.play("repair", gpu_confirm=True, **VERSION)

        assert cluster.host("gpu-1").steps == [("reboot", True)]
        assert "To move the hosts' driver, set gpu_host_driver_version" in result.output


def test_the_roles_rehearsals_set_their_facts(cluster, tmp_path):
    role = {"name": "gpuops.nvidia.host_driver_purge"}
    tasks = [{"import_role": {**role, "tasks_from": f"rehearse{kind}"}} for kind in ("", "_restore", "_repair")]
    expected = [
        "host_driver_purge_rehearsal.packages == ['nvidia-container-toolkit']",
        "host_driver_purge_rehearsal | sort == "
        "['components', 'config_changes', 'left_alone', 'packages', 'problems', 'runfile']",
        "host_driver_purge_restore_rehearsal == "
        "{'exists': false, 'components': [], 'kernel': none, 'packages': [], 'problems': []}",
        "host_driver_purge_repair_rehearsal == "
        "{'needed': true, 'install': ['nvidia-driver-570=570.1.2'], 'remove': [], 'problems': []}",
    ]
    play = {"hosts": "gpu-1", "gather_facts": False, "tasks": [*tasks, {"assert": {"that": expected}}]}
    before = cluster.host("gpu-1").contents()

    result = cluster.play(
        write(tmp_path, play), host_driver_purge_components=["toolkit"], host_driver_purge_target_version="570.1.2"
    )

    assert (result.changed, cluster.host("gpu-1").contents()) == (0, before)
