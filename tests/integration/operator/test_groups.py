"""Driver groups on a real control plane with real Helm. The nodes are simulated, the controller is a stand-in."""

import pytest

import lab
from support.observer import Observer
from support.simulated_cluster import SimulatedCluster

A, B, C = "580.126.20", "580.105.08", "580.82.07"
DRIVERS = "/apis/nvidia.com/v1alpha1/nvidiadrivers"
POLICY = {"maxParallelUpgrades": 2, "gpuPodDeletion": {"timeoutSeconds": 123}}


def group(name, *nodes, **spec):
    return {"name": name, "nodeSelector": {"node.type": name}, "nodes": nodes, "upgradePolicy": POLICY, **spec}


GROUPS = [group("b300", "gpu-1"), group("l40s", "gpu-2", "gpu-3")]


@pytest.fixture(scope="module", params=["v26.7.0", pytest.param("v26.3.3", marks=pytest.mark.slow)])
def cluster(request, tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=3, release=request.param) as cluster:
        groups = [{**GROUPS[0], "version": A}, {**GROUPS[1], "version": B}]
        cluster.play("install", gpu_driver_groups=groups)
        cluster.assert_at_rest(A, B, B)
        yield cluster


def drivers(cluster):
    return {driver["metadata"]["name"]: driver["spec"] for driver in cluster.api.items(DRIVERS)}


def test_the_eviction_policy_is_written_where_this_release_reads_it(cluster):
    policy = cluster.api.get("/apis/nvidia.com/v1/clusterpolicies/cluster-policy")["spec"]["driver"]
    holder = drivers(cluster)["l40s"] if cluster.release == "v26.7.0" else policy
    assert holder["upgradePolicy"]["podDeletion"]["timeoutSeconds"] == 123
    assert sorted(drivers(cluster)) == ["b300", "l40s"]
    assert cluster.play("driver_groups", gpu_confirm=True, gpu_driver_groups=GROUPS).changed == 0


def test_an_overlap_with_another_object_is_refused_before_any_write(cluster):
    theirs = {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": "theirs"}}
    spec = {"repository": "example.test", "image": "driver", "version": A, "nodeSelector": {"rack": "7"}}
    cluster.api.call("POST", DRIVERS, {**theirs, "spec": spec})
    before = drivers(cluster)
    groups = [GROUPS[0], {**GROUPS[1], "nodeSelector": {"node.type": "l40s", "rack": "7"}}]
    result = cluster.play("driver_groups", gpu_confirm=True, gpu_driver_groups=groups, succeeds=False)
    assert result.errors("driver_groups") == {"groups-overlap"}
    assert drivers(cluster) == before
    assert "rack" not in cluster.node("gpu-2")["metadata"]["labels"]
    cluster.api.call("DELETE", f"{DRIVERS}/theirs")


def test_one_group_is_upgraded_alone_and_both_one_node_at_a_time(cluster):
    pods = cluster.driver_pods()
    with Observer(cluster) as observer:
        cluster.play("upgrade_driver", gpu_confirm=True, gpu_driver_version=C, gpu_upgrade_groups="b300")
        cluster.assert_at_rest(C, B, B)
        assert [name for name, uid in cluster.driver_pods().items() if uid != pods[name]] == ["gpu-1"]
        result = cluster.play("upgrade_driver", gpu_confirm=True, gpu_driver_version=A)
    observer.assert_safe()
    cluster.assert_at_rest(A, A, A)
    assert [row["group"] for row in result.reports["upgrade_driver"]["nodes"]] == ["b300", "l40s", "l40s"]


@pytest.mark.slow
def test_a_node_moves_through_a_drain_and_its_empty_group_goes(cluster):
    pods, (_, *others) = cluster.driver_pods(), cluster.versions()
    groups = [group("h100", "gpu-1", version=C), GROUPS[1]]
    refused = cluster.play("driver_groups", gpu_confirm=True, gpu_driver_groups=groups, succeeds=False)
    assert refused.errors("driver_groups") == {"driver-downgrade"}
    with Observer(cluster) as observer:
        result = cluster.play("driver_groups", gpu_confirm=True, gpu_driver_groups=groups, gpu_waive="driver-downgrade")
    observer.assert_safe()
    cluster.assert_at_rest(C, *others)
    assert result.statuses("driver_groups") == {"gpu-1": "moved", "gpu-2": "unchanged", "gpu-3": "unchanged"}
    assert sorted(drivers(cluster)) == ["h100", "l40s"]
    assert cluster.driver_pods()["gpu-2"] == pods["gpu-2"]


@pytest.mark.slow
def test_a_move_tries_the_new_groups_image_even_at_the_same_version(cluster):
    groups = [group(name) for name in drivers(cluster)] + [group("a100", "gpu-2", version=cluster.versions()[1])]
    result = cluster.play("driver_groups", gpu_confirm=True, gpu_driver_groups=groups)
    assert result.statuses("driver_groups")["gpu-2"] == "moved"
    assert result.output.index("gpu-2: pulling") < result.output.index("gpu-2: cordoning")


@pytest.mark.slow
def test_a_node_that_came_later_joins_a_group(cluster):
    cluster.add_node()
    groups = [group(name, "gpu-4") if name == "l40s" else group(name) for name in drivers(cluster)]
    result = cluster.play("driver_groups", gpu_confirm=True, gpu_driver_groups=groups)
    assert result.statuses("driver_groups")["gpu-4"] == "serving"
    assert cluster.versions()[3] == drivers(cluster)["l40s"]["version"]


@pytest.mark.slow
def test_a_change_that_the_operator_has_not_seen_is_no_success(cluster):
    def scale(replicas):
        cluster.client("kubectl", "scale", "deployment/gpu-operator", "-n", "gpu-operator", f"--replicas={replicas}")

    pods = cluster.driver_pods()
    groups = [{"name": name, "nodeSelector": spec["nodeSelector"]} for name, spec in drivers(cluster).items()]
    groups = [{**group, "env": [{"name": "A", "value": "1"}]} for group in groups]
    settings = {"gpu_confirm": True, "gpu_driver_groups": groups, "gpu_operator_resource_timeout": 15}
    scale(0)
    lab.wait_for(
        lambda: "0/0" in cluster.client("kubectl", "get", "deployment/gpu-operator", "-n", "gpu-operator"), "0"
    )
    for _run in range(2):
        assert "The operator isn't running" in cluster.play("driver_groups", succeeds=False, **settings).output
    scale(1)
    cluster.play("driver_groups", **settings)
    assert not set(pods.values()) & set(cluster.driver_pods().values())


@pytest.mark.slow
def test_a_group_without_a_version_follows_the_common_one_but_not_backwards(cluster):
    groups = [{"name": name, "nodeSelector": spec["nodeSelector"]} for name, spec in drivers(cluster).items()]
    older = cluster.play("install", gpu_driver_groups=groups, gpu_driver_version="570.172.08", succeeds=False)
    assert (older.errors("install"), set(older.statuses("install").values())) == ({"driver-downgrade"}, {"downgrade"})
    cluster.play("install", gpu_confirm=True, gpu_driver_groups=groups, gpu_driver_version="595.91.07")
    assert set(cluster.versions()) == {"595.91.07"}
