"""Work that the released commit began, and left open, is taken up by today's code."""

import subprocess

import pytest

import lab
from support.faults import MOMENTS
from support.observer import Observer
from support.operations import NEW, OLD
from support.playbooks import RELEASED, ROOT, Playbook, play
from support.simulated_cluster import SimulatedCluster
from support.state import assert_migrated, host_state, is_cordoned, whole_state

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment of a controller that has installed that commit from git."""
    folder = tmp_path_factory.mktemp("released")
    source = f"git+file://{ROOT},{RELEASED}"
    command = [
        ROOT / ".venv/bin/ansible-galaxy",
        "collection",
        "install",
        "--force",
        "--collections-path",
        folder,
        source,
    ]
    subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert (folder / "ansible_collections/gpuops/nvidia/plugins/action/gpu_operator_plan.py").exists()
    return {"ANSIBLE_COLLECTIONS_PATH": str(folder)}


@pytest.mark.lab
def test_a_killed_migration_is_finished_and_rolled_back(start_lab, released):
    cluster = start_lab("standalone", nodes=2)
    start = whole_state(cluster)
    with Observer(cluster) as seen:
        killed = Playbook("migrate", gpu_confirm=True, environment=released)
        MOMENTS["dpkg"](cluster, cluster.node("gpu-1"), killed)
        killed.kill()

        play("migrate", gpu_confirm=True)

    seen.assert_safe(limit=1)
    for node in cluster.nodes:
        assert_migrated(cluster, node)
    play("rollback", gpu_confirm=True, gpu_max_unavailable=2)
    assert whole_state(cluster) == start


@pytest.mark.lab
def test_an_open_repair_is_finished_and_undone(start_lab, released):
    (node,) = start_lab("standalone", nodes=1).nodes
    start = host_state(node)
    killed = Playbook("repair", gpu_confirm=True, gpu_host_driver_version=NEW, environment=released)
    killed.wait_until((node.root / f"usr/src/nvidia-{NEW}").exists, "dpkg is at work")
    killed.kill()
    assert is_cordoned(node)

    play("repair", gpu_confirm=True)

    assert (node.run("cat /sys/module/nvidia/version").stdout.strip(), is_cordoned(node)) == (NEW, False)
    play("repair", gpu_confirm=True, gpu_repair_rollback=True)
    assert (host_state(node), is_cordoned(node)) == (start, False)
    lab.wait_for(node.allocatable, "its GPUs")


def test_a_held_upgrade_is_finished_and_taken_back(tmp_path, released):
    with SimulatedCluster(tmp_path, nodes=3) as cluster:
        cluster.play("install", gpu_driver_version=OLD, environment=released)
        cluster.set_fault("gpu-2", stalls=NEW)
        with Observer(cluster) as seen:
            killed = cluster.start_playbook(
                "upgrade_driver", gpu_confirm=True, gpu_driver_version=NEW, environment=released
            )
            killed.wait_until(lambda: cluster.versions() == [NEW, None, OLD], "the second node's turn")
            killed.kill()
            assert cluster.held() == cluster.names
            cluster.expire_lease()
            cluster.set_fault("gpu-2", stalls=None)

            cluster.play("upgrade_driver", gpu_confirm=True, gpu_driver_version=NEW)

            cluster.assert_at_rest(NEW, NEW, NEW)
            cluster.play("upgrade_driver", gpu_confirm=True, gpu_driver_version=OLD)
        seen.assert_safe(limit=1)
        cluster.assert_at_rest(OLD, OLD, OLD)
