"""A cluster grows from blank nodes to driver groups, and serves all the while. The tests build on each other."""

import threading
from dataclasses import replace

import pytest

import lab
from lab import packages
from lab.guest.kube import is_ready
from lab.scenarios import SCENARIOS
from support.observer import Observer, resources_of
from support.operations import time_slicing
from support.playbooks import play
from support.state import boot_ids, is_cordoned, plugins_on, refusals

pytestmark = [pytest.mark.lab, pytest.mark.slow]
OLD, NEW, SHARED = "580.105.08", "580.126.20", {"nvidia.com/gpu": 8}
FIRST = {"device_plugin_method": "manifest", "gpu_host_driver_version": packages.HOST_DRIVER}

PURGE = "apt-get purge --yes --autoremove '?and(?installed,?name(nvidia))'"


class Workload:
    """A GPU Deployment with a pod for each node, and the fewest of them that were ever ready."""

    def __init__(self, cluster):
        self._cluster, self.fewest = cluster, len(cluster.nodes)
        cluster.start_workload(self.fewest)
        self.settle()
        self._stopped = threading.Event()
        self._watch = threading.Thread(target=self._count, daemon=True)
        self._watch.start()

    def ready(self):
        pods = self._cluster.api.items("/api/v1/namespaces/default/pods?labelSelector=app=gpu-workload")
        return {pod["metadata"]["uid"] for pod in pods if is_ready(pod) and "deletionTimestamp" not in pod["metadata"]}

    def settle(self):
        lab.wait_for(lambda: len(self.ready()) == len(self._cluster.nodes), "the workload")

    def stop(self):
        assert self._watch.is_alive()
        self._stopped.set()

    def _count(self):
        while not self._stopped.wait(0.2):
            self.fewest = min(self.fewest, len(self.ready()))


def loaded(cluster):
    return [node.run("cat /sys/module/nvidia/version", check=False).stdout.strip() for node in cluster.nodes]


def group(name, node):
    return {"name": name, "nodeSelector": {"node.type": name}, "nodes": [node]}


def test_blank_nodes_grow_to_driver_groups(start_lab):
    cluster = start_lab(replace(SCENARIOS["blank"], operator_version="v26.7.0"), nodes=2)
    assert cluster.nodes[0].run("test -e /sys/module/nouveau").returncode == 0
    assert refusals(cluster, "device_plugin", **{**FIRST, "gpu_host_driver_version": "570.1.2"}) == {
        "driver-version-unavailable"
    }

    play("device_plugin", gpu_confirm=True, device_plugin_version=cluster.plugin_version, **FIRST)
    assert loaded(cluster) == [packages.HOST_DRIVER] * 2
    assert [plugins_on(cluster, node) for node in cluster.nodes] == [["kube-system"]] * 2
    assert not play("device_plugin", **FIRST).changed and not play("prepare").changed

    cluster.apply(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "gpu-workload"},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "gpu-workload"}}},
        }
    )
    workload = Workload(cluster)
    pods = workload.ready()
    with Observer(cluster, coming=[SHARED]) as seen:
        play("device_plugin", gpu_confirm=True)
        assert [plugins_on(cluster, node) for node in cluster.nodes] == [["nvidia-device-plugin"]] * 2

        play("device_plugin", gpu_confirm=True, **time_slicing(2))
        assert (list(seen.after.values()), workload.ready()) == ([SHARED] * 2, pods)

        play("migrate", gpu_confirm=True, gpu_driver_version=OLD)
        assert loaded(cluster) == [OLD, OLD]

        groups = [group("b300", "gpu-1"), group("l40s", "gpu-2")]
        play("driver_groups", gpu_confirm=True, gpu_driver_version=OLD, gpu_driver_groups=groups)

        play("upgrade_driver", gpu_confirm=True, gpu_driver_version=NEW, gpu_upgrade_groups="l40s")
        assert loaded(cluster) == [OLD, NEW]
    workload.settle()
    workload.stop()
    seen.assert_safe(limit=1)
    assert workload.fewest >= 1
    assert [(resources_of(node.get()), is_cordoned(node)) for node in cluster.nodes] == [(SHARED, False)] * 2


def test_a_blank_node_gets_debians_driver(start_lab):
    debian = SCENARIOS["debian"]
    files = {**debian.files, "usr/local/sbin/dkms": "#!/bin/sh\n"}  # nothing compiles for the lab's kernel
    cluster = start_lab(replace(debian, packages=(), files=files, labels={}, plugin=None, setup=PURGE), nodes=1)
    (node,) = cluster.nodes
    version = node.run("apt-cache madison nvidia-kernel-dkms").stdout.split()[2].partition("-")[0]
    settings = {"gpu_host_driver_version": version, "device_plugin_values": {"runtimeClassName": "nvidia"}}

    play("device_plugin", gpu_confirm=True, **settings)

    assert (loaded(cluster), resources_of(node.get())) == ([version], {"nvidia.com/gpu": 4})
    assert node.run("dpkg -s nvidia-driver", check=False).returncode  # the desktop's
    assert 'default_runtime_name = "runc"' in node.run("containerd config dump").stdout
    boots = boot_ids(cluster)
    assert not play("device_plugin", gpu_confirm=True, **settings).changed
    assert boot_ids(cluster) == boots


def test_a_node_whose_first_driver_fails_its_proof_is_blank_again(start_lab):
    cluster = start_lab("blank", nodes=1)
    (node,) = cluster.nodes
    settings = {"gpu_expected_resources": {"nvidia.com/gpu": 5}, "device_plugin_timeout": 40, **FIRST}
    result = play("device_plugin", gpu_confirm=True, gpu_on_failure="rollback", succeeds=False, **settings)
    assert result.statuses("device_plugin") == {"gpu-1": "rolled-back"}
    assert (loaded(cluster), is_cordoned(node), node.run("dpkg -l | grep -c nvidia", check=False).stdout) == (
        [""],
        False,
        "0\n",
    )
