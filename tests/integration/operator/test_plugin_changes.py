"""Changes to a standalone plugin that serves, on a real control plane with real Helm. The tests build on each other."""

import json

import pytest

import lab
from support.observer import Observer, resources_of
from support.operations import time_slicing
from support.simulated_cluster import SimulatedCluster

pytestmark = pytest.mark.slow
GPU, MANIFEST = "nvidia.com/gpu", {"device_plugin_method": "manifest"}
PLAIN = "/apis/apps/v1/namespaces/kube-system/daemonsets/nvidia-device-plugin-daemonset"
RECORD = "/api/v1/namespaces/kube-system/secrets?fieldSelector=metadata.name=gpuops-nvidia-plugin-change"
NVDP = ("nvdp", "-n", "nvidia-device-plugin")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=2, hosts="bare") as cluster:
        by_class = {"device_plugin_values": {"runtimeClassName": "gpus"}}
        cluster.play("device_plugin", gpu_confirm=True, gpu_max_unavailable=2, **MANIFEST, **by_class)
        yield cluster


def run(cluster, *arguments, **variables):
    return cluster.play("device_plugin", *arguments, **{"gpu_confirm": True, **variables})


def uids(cluster):
    return {name: pod["metadata"]["uid"] for name, pod in cluster.plugins().items()}


def tags(cluster):
    return [cluster.plugins()[name]["spec"]["containers"][-1]["image"].rpartition(":")[2] for name in cluster.names]


def counts(cluster):
    return [resources_of(cluster.node(name)).get(GPU) for name in cluster.names]


def values(cluster):
    return json.loads(cluster.client("helm", "get", "values", *NVDP, "-o", "json"))


def assert_at_rest(cluster):
    """Kubernetes has the DaemonSets again, and finds no pod to replace."""

    def settled():
        found = cluster.api.items("/apis/apps/v1/daemonsets")
        return all(d["status"].get("updatedNumberScheduled", 0) == d["status"]["desiredNumberScheduled"] for d in found)

    pods = uids(cluster)
    lab.wait_for(settled, "every pod to be current", 10)
    strategies = {d["spec"]["updateStrategy"]["type"] for d in cluster.api.items("/apis/apps/v1/daemonsets")}
    assert (strategies, uids(cluster)) == ({"RollingUpdate"}, pods)
    assert (cluster.cordoned(), cluster.held(), cluster.api.items(RECORD)) == ([], [], [])
    assert "gpuops" not in json.dumps([d["spec"] for d in cluster.api.items("/apis/apps/v1/daemonsets")])


def test_a_runtime_class_is_made_and_runc_stays_the_default(cluster):
    assert cluster.api.get("/apis/node.k8s.io/v1/runtimeclasses/gpus")["handler"] == "nvidia"
    assert not cluster.play("device_plugin", **MANIFEST).changed
    assert [(host.has_handler, host.default_is_toolkit) for host in map(cluster.host, cluster.names)] == [
        (True, False)
    ] * 2
    without = run(cluster, succeeds=False, device_plugin_values={"runtimeClassName": None}, **MANIFEST)
    assert without.errors("device_plugin") == {"isolation-would-be-lost"}


@pytest.mark.parametrize(
    "wrong",
    [{"device_plugin_version": "0.17.9"}, {"device_plugin_image_repository": "nvcr.io/nvidia/k8s-device-pugin"}],
)
def test_an_image_that_does_not_exist_changes_nothing(cluster, wrong):
    before = cluster.api.get(PLAIN)["spec"], uids(cluster)
    assert "hasn't tried the image" in cluster.play("device_plugin", "--limit", "gpu-1", **MANIFEST, **wrong).output
    assert "can't pull the image" in run(cluster, "--limit", "gpu-1", succeeds=False, **MANIFEST, **wrong).output
    assert (cluster.api.get(PLAIN)["spec"], uids(cluster)) == before
    assert_at_rest(cluster)


def test_a_version_reaches_only_the_limit_and_the_old_one_comes_back(cluster):
    pods = uids(cluster)
    with Observer(cluster) as seen:
        result = run(cluster, "--limit", "gpu-1", device_plugin_version="0.17.4", **MANIFEST)
        assert (tags(cluster), result.findings("device_plugin")) == (["v0.17.4", "v0.17.1"], {"nodes-held"})
        assert cluster.play("migrate", succeeds=False).errors("plan") >= {"plugin-change-unfinished"}
        assert run(cluster, succeeds=False).errors("device_plugin") == {"plugin-change-unfinished"}
        run(cluster, device_plugin_version="0.17.1", **MANIFEST)
    seen.assert_safe()
    assert (tags(cluster), uids(cluster)["gpu-2"], seen.ever_cordoned) == (["v0.17.1"] * 2, pods["gpu-2"], {"gpu-1"})
    assert_at_rest(cluster)


def test_a_node_on_which_the_new_version_crashes_gets_the_old_one_back(cluster):
    cluster.set_fault("gpu-2", crashes="v0.17.4")
    with Observer(cluster) as seen:
        result = run(cluster, succeeds=False, device_plugin_version="0.17.4", **MANIFEST)
    seen.assert_safe()
    assert result.statuses("device_plugin") == {"gpu-1": "verified", "gpu-2": "rolled-back"}
    assert (tags(cluster), counts(cluster), cluster.cordoned()) == (["v0.17.4", "v0.17.1"], [4, 4], [])
    run(cluster, **MANIFEST)
    assert tags(cluster) == ["v0.17.1"] * 2
    assert_at_rest(cluster)


def test_a_new_taint_is_tolerated_without_a_restart(cluster):
    pods = uids(cluster)
    cluster.client("kubectl", "taint", "node", "gpu-2", "team=ml:NoSchedule")
    assert cluster.play("device_plugin", **MANIFEST).changed
    assert "team" in [
        toleration["key"] for toleration in cluster.api.get(PLAIN)["spec"]["template"]["spec"]["tolerations"]
    ]
    assert uids(cluster) == pods
    assert_at_rest(cluster)


def test_a_move_to_helm_that_fails_at_once_leaves_no_trace(cluster):
    before, pods = cluster.api.get(PLAIN)["spec"], uids(cluster)
    crashing = {"device_plugin_values": {"image": {"tag": "v0.17.4"}}}
    with Observer(cluster) as seen:
        result = run(cluster, "--limit", "gpu-2", succeeds=False, **crashing)
    seen.assert_safe()
    assert result.statuses("device_plugin") == {"gpu-2": "rolled-back"}
    assert (cluster.api.get(PLAIN)["spec"], uids(cluster)["gpu-1"]) == (before, pods["gpu-1"])
    assert "nvdp" not in cluster.client("helm", "list", "--all-namespaces")
    assert_at_rest(cluster)


def test_the_move_to_helm_goes_node_by_node_and_keeps_the_settings(cluster):
    with Observer(cluster) as seen:
        run(cluster, gpu_canary=True)
        first = uids(cluster)["gpu-1"]
        assert [pod["metadata"]["namespace"] for _name, pod in sorted(cluster.plugins().items())] == [
            NVDP[2],
            "kube-system",
        ]
        run(cluster)
    seen.assert_safe()
    assert {(pod["metadata"]["namespace"], pod["spec"]["runtimeClassName"]) for pod in cluster.plugins().values()} == {
        (NVDP[2], "gpus")
    }
    assert (uids(cluster)["gpu-1"], cluster.api.items(PLAIN.rpartition("/")[0])) == (first, [])
    assert_at_rest(cluster)
    assert not run(cluster).changed


def test_time_slicing_is_planned_truly_and_reaches_only_the_limit(cluster):
    assert run(cluster, succeeds=False, **time_slicing("four")).errors("device_plugin") == {"plugin-config-invalid"}
    (row,) = cluster.play("device_plugin", "--limit", "gpu-1", **time_slicing(4)).reports["device_plugin"]["nodes"]
    assert (row["status"], row["resources_before"], row["resources_after"]) == ("change-plugin", {GPU: 4}, {GPU: 16})
    assert counts(cluster) == [4, 4]
    run(cluster, "--limit", "gpu-1", **time_slicing(4))
    assert counts(cluster) == [16, 4]
    run(cluster)
    assert counts(cluster) == [16, 16]
    assert_at_rest(cluster)


def test_a_release_goes_back_without_its_chart(cluster):
    before, pods = values(cluster), uids(cluster)
    changes = {**time_slicing(2)["device_plugin_values"], "image": {"tag": "v0.17.4"}}
    result = run(cluster, "--limit", "gpu-2", succeeds=False, device_plugin_values=changes)
    assert result.statuses("device_plugin") == {"gpu-2": "rolled-back"}
    assert (values(cluster), counts(cluster), uids(cluster)["gpu-1"]) == (before, [16, 16], pods["gpu-1"])
    assert_at_rest(cluster)
    assert not run(cluster).changed


def test_going_back_leaves_the_plugin_on_a_node_that_it_has_reached_since(cluster):
    cluster.add_node()
    cluster.client("kubectl", "taint", "node", "gpu-3", "new=yes:NoExecute")
    run(cluster, "--limit", "gpu-3", device_plugin_values={"image": {"tag": "v0.17.4"}})
    pod = uids(cluster)["gpu-3"]
    assert run(cluster, "--limit", "gpu-2", succeeds=False).statuses("device_plugin") == {"gpu-2": "rolled-back"}
    assert (uids(cluster)["gpu-3"], counts(cluster)) == (pod, [16, 16, 16])
    run(cluster)
    assert tags(cluster) == ["v0.17.1"] * 3
    assert_at_rest(cluster)


def test_a_selector_that_would_drop_a_serving_node_is_refused(cluster):
    only = {"nodeSelector": {"kubernetes.io/hostname": "gpu-1"}}
    result = run(cluster, "--limit", "gpu-1", succeeds=False, device_plugin_values=only)
    assert result.errors("device_plugin") == {"plugin-cannot-land"}
