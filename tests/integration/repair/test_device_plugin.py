"""From a bare driver to GPUs that pods can use. The tests build on each other."""

import shutil
import subprocess

import pytest

import lab
from support.observer import Observer, resources_of
from support.playbooks import Playbook, play
from support.state import is_cordoned, plugins_on, refusals, whole_state

pytestmark = [pytest.mark.lab, pytest.mark.slow]

MANIFEST = {"device_plugin_method": "manifest"}


@pytest.fixture(scope="module")
def cluster(start_lab):
    running = start_lab("bare", nodes=2)
    running.kubectl("taint", "node", "gpu-2", "dedicated=ml:NoSchedule")
    return running


@pytest.fixture
def signed_repository(cluster, tmp_path):
    """Puts a toolkit that the nodes' apt doesn't know on each of them, and returns the variables that name it."""
    served = tmp_path / "served"
    lab.build_repository(lab.packages.toolkit("1.18.1"), served)
    (tmp_path / "keys").mkdir(mode=0o700)
    home = ["--homedir", tmp_path / "keys"]
    for arguments in (
        ["--passphrase", "", "--quick-generate-key", "Lab", "ed25519"],
        ["--armor", "--output", served / "key", "--export"],
        ["--output", served / "InRelease", "--clearsign", served / "Release"],
    ):
        subprocess.run(["gpg", *home, "--batch", *arguments], check=True)
    subprocess.run(["gpgconf", *home, "--kill", "gpg-agent"], check=True)
    for node in cluster.nodes:
        shutil.copytree(served, node.root / "srv/toolkit")
    return {
        "device_plugin_toolkit_version": "1.18.1",
        "device_plugin_toolkit_repository": "copy:/srv/toolkit",
        "device_plugin_toolkit_key_url": "file:///srv/toolkit/key",
    }


def test_a_change_of_runtime_needs_consent(cluster):
    before = whole_state(cluster)
    result = play("device_plugin", **MANIFEST)
    assert set(result.statuses("device_plugin").values()) == {"set-runtime"}
    assert whole_state(cluster) == before


def test_a_killed_run_is_finished_in_turns(cluster, signed_repository):
    killed = Playbook("device_plugin", gpu_confirm=True, **MANIFEST, **signed_repository)
    installed = [node.root / "usr/bin/nvidia-container-runtime" for node in cluster.nodes]
    killed.wait_until(lambda: any(path.exists() for path in installed), "the toolkit is installed")
    killed.kill()
    assert sum(map(is_cordoned, cluster.nodes)) == 1

    result = play("device_plugin", gpu_confirm=True, **MANIFEST, **signed_repository)

    rows = result.reports["device_plugin"]["nodes"]
    assert [row["status"] for row in rows] == ["verified"] * 2
    assert rows[0]["timeline"]["in-service"] <= rows[1]["timeline"]["cordoned"]
    for node in cluster.nodes:
        assert (resources_of(node.get()), is_cordoned(node)) == ({"nvidia.com/gpu": 4}, False)
        assert plugins_on(cluster, node) == ["kube-system"]
        assert node.run("dpkg-query -W -f '${Version}' nvidia-container-toolkit").stdout == "1.18.1-1"


def test_a_new_version_takes_turns_and_then_nothing_changes(cluster):
    with Observer(cluster) as seen:
        play("device_plugin", gpu_confirm=True, device_plugin_version="0.17.4", **MANIFEST)
    seen.assert_safe()
    pods = cluster.api.items("/api/v1/namespaces/kube-system/pods?labelSelector=name=nvidia-device-plugin-ds")
    assert [pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods] == ["v0.17.4"] * 2
    assert play("device_plugin", **MANIFEST).changed == 0


def test_a_value_on_which_the_plugin_crashes_leaves_every_node_as_it_was(cluster):
    play("device_plugin", gpu_confirm=True, device_plugin_version=cluster.plugin_version)
    before = whole_state(cluster)
    with Observer(cluster) as seen:
        result = play("device_plugin", gpu_confirm=True, succeeds=False, device_plugin_values={"migStrategy": "mxed"})
    seen.assert_safe()
    assert result.statuses("device_plugin") == {"gpu-1": "rolled-back", "gpu-2": "waiting"}
    assert "unknown MIG strategy" in result.output
    assert whole_state(cluster) == before


def test_a_second_plugin_is_refused(cluster):
    assert refusals(cluster, "device_plugin", **MANIFEST) == {"other-plugin-present"}
