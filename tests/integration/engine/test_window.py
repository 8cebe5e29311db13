"""How the turns follow each other: in a playbook's window, and one by one from localhost."""

import json

import pytest

from support.observer import Observer
from support.operations import ROLES
from support.simulated_cluster import SimulatedCluster

OLD, NEW = "580.126.20", "580.105.08"
PLUGIN = "nvidia.com/gpu.deploy.device-plugin"
FROM_LOCALHOST = """
- hosts: localhost
  gather_facts: false
  roles:
    - {role: gpuops.nvidia.gpu_operator, gpu_operator_confirm: true, vars: {gpu_driver_version: "%s"}}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=3) as cluster:
        cluster.play("install", gpu_driver_version=OLD)
        yield cluster


def test_a_slow_node_holds_up_no_other_and_a_forgotten_pause_is_lifted(cluster):
    cluster.set_fault("gpu-1", stalls=NEW)
    with Observer(cluster) as seen:
        run = cluster.start_playbook("upgrade_driver", gpu_confirm=True, gpu_driver_version=NEW, gpu_max_unavailable=2)
        run.wait_until(lambda: "gpu-3: proven" in run.output, "the other nodes", 80)
        assert (cluster.versions(), cluster.cordoned()) == ([None, NEW, NEW], ["gpu-1"])
        cluster.api.label("gpu-1", {PLUGIN: "paused-for-driver-upgrade"})
        cluster.set_fault("gpu-1", stalls=None)
        run.result()
    seen.assert_safe(limit=2)
    cluster.assert_at_rest(NEW, NEW, NEW)


@pytest.mark.slow
def test_a_play_on_localhost_stands_for_every_node(cluster, tmp_path):
    (tmp_path / "play.yml").write_text(FROM_LOCALHOST % "580.82.07")
    variables = json.loads((cluster.folder / "inventory.json").read_text())["gpu_nodes"]["vars"]
    with Observer(cluster) as seen:
        result = cluster.play(tmp_path / "play.yml", gpu_waive="driver-downgrade", **variables)
    seen.assert_safe(limit=1)
    assert result.statuses("install") == dict.fromkeys(cluster.names, "upgraded")
    cluster.assert_at_rest(*["580.82.07"] * 3)


def test_a_step_outside_a_run_changes_nothing(cluster, tmp_path):
    steps = [
        {"gpuops.nvidia.gpu_run": {"state": "drained"}},
        {"gpuops.nvidia.gpu_operator_migrate": {"phase": "cleaned"}},
    ]
    play = {"hosts": "gpu-1", "gather_facts": False, "ignore_errors": True, "tasks": steps}
    (tmp_path / "play.yml").write_text(json.dumps([play]))
    assert cluster.play(tmp_path / "play.yml").output.count("msg: 'This step belongs to a run") == 2
    assert cluster.cordoned() == []


def test_a_role_refuses_a_play_in_which_each_host_runs_alone(cluster):
    result = cluster.play(ROLES, succeeds=False, gpu_confirm=True, environment={"ANSIBLE_STRATEGY": "free"})
    assert "Give the play `strategy: linear`" in result.output


def test_two_versions_are_refused(cluster):
    result = cluster.play("upgrade_driver", succeeds=False, gpu_driver_version=OLD, gpu_operator_driver_version=NEW)
    assert f"{NEW}. Set one." in result.output
