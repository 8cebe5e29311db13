"""The other cures, on one node with NVSwitches. Each test leaves it healthy."""

import pytest

import lab
from lab.guest import FABRIC
from lab.machine import write
from support.observer import resources_of
from support.playbooks import Playbook, play
from support.state import host_state, is_cordoned

pytestmark = [pytest.mark.lab, pytest.mark.slow]

OLD, NEW = lab.packages.HOST_DRIVER, "580.105.08"
FOUR = {"nvidia.com/gpu": 4}
LOSE_THE_MODULE = "rm /lib/modules/*/updates/dkms/nvidia*.ko"


@pytest.fixture(scope="module")
def cluster(start_lab):
    return start_lab("sxm", nodes=1)


@pytest.fixture
def node(cluster):
    return cluster.nodes[0]


def assert_serves(node, version):
    assert (resources_of(node.get()), is_cordoned(node)) == (FOUR, False)
    assert node.run("cat /sys/module/nvidia/version").stdout.strip() == version
    assert node.run("systemctl is-active nvidia-fabricmanager").stdout.strip() == "active"


def test_a_killed_change_of_version_is_finished_and_later_undone(node):
    before = host_state(node)
    killed = Playbook("repair", gpu_confirm=True, gpu_host_driver_version=NEW)
    killed.wait_until((node.root / f"usr/src/nvidia-{NEW}").exists, "dpkg is at work")
    killed.kill()
    assert is_cordoned(node)
    assert "node-in-other-turn" in play("plan", succeeds=False).errors("plan")

    finished = play("repair", gpu_confirm=True)
    assert finished.reports["repair"]["nodes"][0]["snapshot"]
    assert_serves(node, NEW)
    assert node.run("dpkg-query -W -f '${Version}' nvidia-fabricmanager-580").stdout.startswith(NEW)

    undone = play("repair", gpu_confirm=True, gpu_repair_rollback="true")
    assert undone.statuses("repair") == {node.name: "rolled-back"}
    assert_serves(node, OLD)
    assert host_state(node) == before


def test_a_version_that_does_not_work_is_rolled_back(node):
    hook = node.root / "etc/apt/apt.conf.d/50lose-the-module"
    hook.write_text(f'DPkg::Post-Invoke {{ "rm -f /usr/src/nvidia-{NEW}/dkms.conf"; }};\n')
    before = host_state(node)
    asked = {"gpu_host_driver_version": NEW, "gpu_on_failure": "rollback", "host_driver_purge_verify_timeout": 2}

    result = play("repair", gpu_confirm=True, succeeds=False, **asked)

    assert (result.statuses("repair"), result.errors("repair")) == ({node.name: "rolled-back"}, {"node-failed"})
    assert_serves(node, OLD)
    assert host_state(node) == before
    hook.unlink()


def test_a_version_that_no_repository_has_is_refused(node):
    before = host_state(node), node.boot_id()
    result = play("repair", gpu_confirm=True, gpu_host_driver_version="580.1.01", succeeds=False)
    assert result.errors("repair") == {"driver-version-unavailable"}
    assert (host_state(node), node.boot_id(), is_cordoned(node)) == (*before, False)


def test_a_missing_module_is_rebuilt(node):
    node.run(LOSE_THE_MODULE)
    node.reboot()
    node.wait_ready()

    planned = play("repair", "--check", "--diff", gpu_confirm=True)
    assert (planned.statuses("repair"), planned.changed, is_cordoned(node)) == ({node.name: "rebuild"}, 1, False)
    play("repair", gpu_confirm=True)
    assert_serves(node, OLD)


def test_a_plugin_that_the_kubelet_forgot_is_restarted_without_a_drain(cluster, node):
    def workloads():
        return {pod["metadata"]["uid"] for pod in cluster.api.items("/api/v1/namespaces/default/pods")}

    lab.wait_for(lambda: resources_of(node.get()), "the GPUs", 60)
    (pod,) = cluster.api.items("/api/v1/namespaces/nvidia-device-plugin/pods")
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    node.run(f"ctr --namespace k8s.io tasks kill --signal SIGSTOP {container}; systemctl restart kubelet")
    lab.wait_for(lambda: not resources_of(node.get()), "the lost registration", 60)
    before = node.boot_id(), workloads()

    result = play("repair", gpu_confirm=True)

    assert result.statuses("repair") == {node.name: "repaired"}
    assert_serves(node, OLD)
    assert (node.boot_id(), workloads()) == before


def test_a_guest_whose_fabric_manager_has_nothing_to_do_is_cured(node):
    node.run(f"""
        set -e
        systemctl disable --now nvidia-fabricmanager; {LOSE_THE_MODULE}
        echo 'request to query NVSwitch device information failed [NV_WARN_NOTHING_TO_DO]' >/var/log/fabricmanager.log
    """)
    hypervisor = node.root / "etc/systemd/system/lab-hardware.service.d/fabric.conf"
    write(hypervisor, f"[Service]\nExecStartPost=/bin/touch {FABRIC}\n")
    play("repair", gpu_confirm=True)
    hypervisor.unlink()
    node.run("rm /var/log/fabricmanager.log; systemctl enable --now nvidia-fabricmanager")
    assert_serves(node, OLD)
