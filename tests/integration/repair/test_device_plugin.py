"""From a bare driver to GPUs that pods can use. The tests build on each other."""

import pytest
from support.observer import resources_of
from support.playbooks import Playbook, play
from support.state import is_cordoned, plugins_on, whole_state

pytestmark = [pytest.mark.lab, pytest.mark.slow]

MANIFEST = {"device_plugin_method": "manifest"}


@pytest.fixture(scope="module")
def cluster(start_lab):
    running = start_lab("bare", nodes=2)
    running.kubectl("taint", "node", "gpu-2", "dedicated=ml:NoSchedule")
    return running


def test_a_change_of_runtime_needs_consent(cluster):
    before = whole_state(cluster)
    result = play("device_plugin", **MANIFEST)
    assert set(result.statuses("device_plugin").values()) == {"set-runtime"}
    assert whole_state(cluster) == before


def test_a_killed_run_is_finished_in_turns(cluster):
    killed = Playbook("device_plugin", gpu_confirm=True, **MANIFEST)
    installed = [node.root / "usr/bin/nvidia-container-runtime" for node in cluster.nodes]
    killed.wait_until(lambda: any(path.exists() for path in installed), "the toolkit is installed")
    killed.kill()
    assert sum(map(is_cordoned, cluster.nodes)) == 1

    result = play("device_plugin", gpu_confirm=True, **MANIFEST)

    rows = result.reports["device_plugin"]["nodes"]
    assert [row["status"] for row in rows] == ["verified"] * 2
    assert rows[0]["timeline"]["in-service"] <= rows[1]["timeline"]["cordoned"]
    for node in cluster.nodes:
        assert (resources_of(node.get()), is_cordoned(node)) == ({"nvidia.com/gpu": 4}, False)
        assert plugins_on(cluster, node) == ["kube-system"]


def test_a_new_version_needs_no_consent_and_then_nothing_changes(cluster):
    play("device_plugin", device_plugin_version="0.17.4", **MANIFEST)
    pods = cluster.api.items("/api/v1/namespaces/kube-system/pods?labelSelector=name=nvidia-device-plugin-ds")
    assert [pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods] == ["v0.17.4"] * 2
    assert play("device_plugin", **MANIFEST).changed == 0


def test_a_second_plugin_is_refused(cluster):
    before = whole_state(cluster)
    assert play("device_plugin", gpu_confirm=True, succeeds=False).errors("device_plugin") == {"other-plugin-present"}
    assert whole_state(cluster) == before
