"""The operator's playbooks on nodes with real kubelets and containerd."""

from dataclasses import replace

import pytest

from lab.images import TEST_IMAGE
from lab.scenarios import SCENARIOS
from support.observer import Observer
from support.playbooks import play
from support.state import assert_migrated, is_cordoned, whole_state

pytestmark = [pytest.mark.lab, pytest.mark.slow]

OLD, NEW = "580.126.20", "580.105.08"


def loaded(cluster):
    return [node.run("cat /sys/module/nvidia/version").stdout.strip() for node in cluster.nodes]


def group(name, node, version):
    return {"name": name, "nodeSelector": {"node.type": name}, "nodes": [node], "version": version}


def test_an_upgrade_returns_when_every_node_runs_the_version(start_lab):
    cluster = start_lab("operator", nodes=2)
    with Observer(cluster) as observer:
        play("upgrade_driver", gpu_confirm=True, gpu_driver_version=NEW)
        assert loaded(cluster) == [NEW, NEW]
    observer.assert_safe()
    assert observer.after == observer.before
    assert not any(map(is_cordoned, cluster.nodes))
    chart = cluster.variables["gpu_operator_chart"]
    cluster.helm("upgrade", "gpu-operator", chart, "--namespace=gpu-operator", "--reuse-values")
    assert cluster.kubectl("get", "clusterpolicy", "-o=jsonpath={.items[0].spec.driver.version}").stdout == NEW


def test_a_pod_that_opens_a_gpu_unasked_stops_an_upgrade_before_the_cordon(start_lab):
    cluster = start_lab("operator", nodes=1)
    labels, volume = {"app": "agent"}, {"name": "gpu", "hostPath": {"path": "/dev/nvidia0", "type": "CharDevice"}}
    agent = {
        "name": "agent",
        "image": TEST_IMAGE,
        "command": ["sh", "-c", "exec sleep 9999 </dev/nvidia0"],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "gpu", "mountPath": "/dev/nvidia0"}],
    }
    pod = {"containers": [agent], "volumes": [volume], "terminationGracePeriodSeconds": 1}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    spec["minReadySeconds"] = 3  # one that can't open the device is ready for a moment, too
    cluster.apply({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec})
    cluster.kubectl("rollout", "status", "daemonset/agent", "--timeout=120s")

    with Observer(cluster) as observer:
        refused = play("upgrade_driver", succeeds=False, gpu_confirm=True, gpu_driver_version=NEW)
    assert "holds a GPU open" in refused.output
    assert not observer.ever_out

    cluster.kubectl("delete", "daemonset/agent", "--cascade=foreground")
    play("upgrade_driver", gpu_confirm=True, gpu_driver_version=NEW)
    assert loaded(cluster) == [NEW]


def test_a_migration_lands_the_nodes_in_their_groups(start_lab):
    cluster = start_lab("standalone", nodes=2)
    groups = [group("b300", "gpu-1", OLD), group("l40s", "gpu-2", NEW)]
    with Observer(cluster) as observer:
        play("migrate", "--limit=gpu-1", gpu_confirm=True, gpu_driver_groups=groups)
        assert "node.type" not in cluster.node("gpu-2").get()["metadata"]["labels"]
        result = play("migrate", gpu_confirm=True, gpu_driver_groups=groups)
    observer.assert_safe()
    assert_migrated(cluster, cluster.node("gpu-1"), driver=OLD)
    assert_migrated(cluster, cluster.node("gpu-2"), driver=NEW)
    assert next(row["group"] for row in result.reports["migrate"]["nodes"] if row["node"] == "gpu-2") == "l40s"


def test_a_cluster_is_migrated_upgraded_and_rolled_back(start_lab):
    cluster = start_lab("standalone", nodes=2)
    start = whole_state(cluster)

    def run(playbook, version):
        with Observer(cluster) as observer:
            result = play(playbook, gpu_confirm=True, gpu_driver_version=version)
        observer.assert_safe(limit=1)
        assert [cluster.run_gpu_pod(node.name).count("GPU-") for node in cluster.nodes] == [1, 1]
        return result

    run("migrate", OLD)
    assert loaded(cluster) == [OLD, OLD]
    run("upgrade_driver", NEW)
    assert loaded(cluster) == [NEW, NEW]
    assert run("migrate", NEW).changed == 0
    assert not play("diagnose").errors("diagnose")
    run("rollback", NEW)
    assert whole_state(cluster) == start


def test_groups_take_over_from_the_one_driver_and_one_is_renamed(start_lab):
    cluster = start_lab(replace(SCENARIOS["operator"], operator_version="v26.7.0"), nodes=2)
    groups = [group("b300", "gpu-1", OLD), group("l40s", "gpu-2", OLD)]
    renamed = [groups[0], {**groups[1], "name": f"l40s-{NEW}", "version": NEW}]
    with Observer(cluster) as observer:
        assert play("driver_groups", gpu_confirm=True, gpu_driver_groups=groups).statuses("driver_groups") == {
            node.name: "moved" for node in cluster.nodes
        }
        play("driver_groups", gpu_confirm=True, gpu_driver_groups=renamed, gpu_waive="driver-downgrade")
    observer.assert_safe()
    assert (loaded(cluster), observer.after) == ([OLD, NEW], observer.before)
    assert not play("driver_groups", gpu_confirm=True, gpu_driver_groups=renamed).changed
