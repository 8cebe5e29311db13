"""gpu_operator_migrate in playbooks that differ from its example. Each test goes on from the one before."""

import json

import pytest
import yaml

from support.observer import Observer
from support.operations import OLD, OPERATIONS, OWN_PLAYBOOK

MODULE = "gpuops.nvidia.gpu_operator_migrate"
SETTINGS = {"gpu_confirm": True, "gpu_driver_version": OLD, "gpu_second_reboot": False}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with OPERATIONS["migrate"].cluster(tmp_path_factory.mktemp("cluster"), nodes=2) as cluster:
        yield cluster


@pytest.fixture
def plays():
    return yaml.safe_load(OWN_PLAYBOOK.read_text())


@pytest.fixture
def play(cluster, plays, tmp_path):
    def run(**options):
        (tmp_path / "own.yml").write_text(json.dumps(plays))
        return cluster.play(tmp_path / "own.yml", **{**SETTINGS, **options})

    return run


def phases(cluster):
    return [cluster.node(name)["metadata"]["labels"].get("gpuops.nvidia/phase") for name in cluster.names]


def test_a_plan_needs_the_hosts_rehearsal_and_nothing_follows_its_refusal(cluster, plays, play):
    del plays[0]["tasks"][1]
    plays[1]["ignore_errors"] = True
    del plays[1]["tasks"][1:]
    output = " ".join(play(succeeds=False).output.split())
    assert "gpu-1 has no host_driver_purge_rehearsal" in output and "plan was refused" in output
    assert (phases(cluster), cluster.cordoned()) == ([None, None], [])


def test_tags_or_the_skip_list_keep_the_role_from_a_host_that_serves(cluster, plays, tmp_path):
    purge = plays[1]["tasks"][1]
    purge["tags"] = ["purge"]
    alone = {"hosts": "gpu-2", "gather_facts": False, "tasks": [purge]}
    for playbook, cause in ((plays, "gpu-1 isn't drained"), ([alone], "gpu-2 is in gpu_skip_nodes")):
        (tmp_path / "own.yml").write_text(json.dumps(playbook))
        assert (
            cause in cluster.play(tmp_path / "own.yml", "--tags=purge", succeeds=False, gpu_skip_nodes="gpu-2").output
        )
    assert [cluster.host(name).steps for name in cluster.names] == [[], []]


def test_the_plan_is_of_what_will_leave_the_hosts(cluster, play):
    assert "must be rehearsed with" in play(succeeds=False, gpu_driver_owner="host").output
    (row, _) = cluster.play("plan", gpu_driver_owner="", **SETTINGS).reports["plan"]["nodes"]
    assert "nvidia-driver-570" in row["details"]["packages"]


def test_module_defaults_name_the_cluster_once(cluster, plays, play, tmp_path):
    for each in plays:
        each["module_defaults"] = {"group/gpuops.nvidia.cluster": {"cluster": {"kubeconfig": f"{tmp_path}/other"}}}
    assert f"{tmp_path}/other" in play(succeeds=False).output


def test_a_step_out_of_order_is_refused_and_so_is_the_role(cluster, plays, play):
    drained, purge, *later = plays[1]["tasks"]
    late = {MODULE: {**drained[MODULE], "pace": {"drain_timeout": 5}}}
    wrong = (late, {**drained, "delegate_to": "gpu-2"}, *later)
    plays[1].update(hosts="gpu-1", tasks=[{**task, "ignore_errors": True} for task in wrong] + [purge])
    output = " ".join(play(succeeds=False).output.split())
    assert "Give pace there" in output and "takes no `delegate_to`" in output
    assert output.count("which gpu-1 lacks") >= 3 and "gpu-1 isn't drained" in output
    assert (phases(cluster), cluster.cordoned(), cluster.host("gpu-1").steps) == (["pending"] * 2, [], [])


def test_a_host_that_still_has_its_driver_is_not_cleaned_and_no_rescue_hides_that(cluster, plays, play):
    del plays[1]["tasks"][1]
    plays[1]["tasks"] = [{"block": plays[1]["tasks"], "rescue": [{"ansible.builtin.debug": {"msg": "Tell the team"}}]}]
    result = play(succeeds=False)
    assert "isn't clean" in result.output and result.statuses("migrate") == {"gpu-1": "failed", "gpu-2": "waiting"}
    assert (phases(cluster), cluster.cordoned()) == (["drained", "pending"], ["gpu-1"])


def test_without_serial_the_limit_holds_and_the_run_says_what_is_left(cluster, plays, play):
    del plays[1]["serial"]
    with Observer(cluster) as seen:
        result = play(succeeds=False)
    assert result.errors("migrate") == {"node-not-done"} and "run the playbook again" in result.output
    assert (phases(cluster), seen.ever_cordoned, cluster.host("gpu-2").steps) == (["done", "pending"], {"gpu-1"}, [])


def test_a_node_that_is_past_a_phase_stays_as_it_is(cluster, plays, play):
    before, tasks = cluster.host("gpu-1").contents(), plays[1]["tasks"]
    tasks[4:4] = tasks[:3]
    tasks += tasks[:2]
    plays[1:2] = [{**plays[1], "hosts": name} for name in cluster.names]  # as for one rack after the other
    with Observer(cluster) as seen:
        assert play().statuses("migrate") == {"gpu-1": "skipped", "gpu-2": "migrated"}
    assert (cluster.host("gpu-1").contents(), seen.ever_cordoned) == (before, {"gpu-2"})
    assert [step for step, _cordoned in cluster.host("gpu-2").steps] == ["change of the runtime", "purge", "reboot"]
    assert (cluster.versions(), cluster.cordoned()) == ([OLD, OLD], [])
