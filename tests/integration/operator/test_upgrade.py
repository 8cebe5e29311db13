"""upgrade_driver on a real control plane with real Helm. The nodes are simulated, the controller is a stand-in."""

import json

import pytest

import lab
from support.observer import Observer
from support.simulated_cluster import SimulatedCluster

A, B, C = "580.126.20", "580.105.08", "580.82.07"
MISSING = "580.999.99"
SKIP = "nvidia.com/gpu-driver-upgrade.skip"


@pytest.fixture(scope="module", params=["helm", pytest.param("helm3", marks=pytest.mark.slow)])
def installed(request, tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=3) as cluster:
        cluster.helm = request.param
        cluster.play("install", gpu_driver_version=A, gpu_helm_binary=str(lab.binary(cluster.helm)))
        yield cluster


@pytest.fixture
def cluster(installed):
    """With `old`, the version that every node runs, and `new`, another."""
    installed.old = installed.versions()[0]
    installed.assert_at_rest(*[installed.old] * 3)
    installed.new = B if installed.old == A else A
    return installed


def start(cluster, version, *arguments, **variables):
    settings = {"gpu_confirm": "true", "gpu_helm_binary": str(lab.binary(cluster.helm)), **variables}
    return cluster.start_playbook("upgrade_driver", *arguments, gpu_driver_version=version, **settings)


def upgrade(cluster, version, *arguments, succeeds=True, **variables):
    return start(cluster, version, *arguments, **variables).result(succeeds)


def kubectl_patch(cluster, version):
    patch = json.dumps({"spec": {"driver": {"version": version}}})
    cluster.client("kubectl", "patch", "clusterpolicy", "cluster-policy", "--type=merge", "--patch", patch)


def taken_by_the_controller(cluster):
    lab.wait_for(lambda: None in cluster.versions(), "the controller to take a node", 200)
    return cluster.names[cluster.versions().index(None)]


def helm_upgrade(cluster):
    chart = cluster.charts[cluster.release]
    cluster.client(cluster.helm, "upgrade", "gpu-operator", chart, "-n", "gpu-operator", "--reuse-values")
    return cluster.api.get("/apis/nvidia.com/v1/clusterpolicies/cluster-policy")["spec"]["driver"]["version"]


@pytest.mark.slow
def test_without_confirmation_it_plans(cluster):
    pods = cluster.driver_pods()
    result = upgrade(cluster, cluster.new, gpu_confirm="false")
    assert set(result.statuses("upgrade_driver").values()) == {"upgrade"}
    assert (result.changed, cluster.driver_pods(), cluster.held()) == (0, pods, [])
    assert cluster.values()["driver"]["version"] == cluster.old
    assert f"driver:{cluster.new}-ubuntu24.04: this plan hasn't tried the image" in result.output


def test_a_node_whose_new_driver_finds_no_headers_is_never_cordoned(cluster):
    cluster.set_fault("gpu-1", **{"no-headers": cluster.new})
    with Observer(cluster) as observer:
        result = upgrade(cluster, cluster.new, gpu_on_failure="rollback", succeeds=False)
    cluster.set_fault("gpu-1", **{"no-headers": None})
    assert "can't get the headers of kernel 6.8.0-40-generic" in result.output
    assert observer.ever_out == set()
    cluster.assert_at_rest(*[cluster.old] * 3)


def test_a_version_that_yaml_read_as_a_number_is_refused(cluster):
    assert "580.10 becomes 580.1" in upgrade(cluster, 580.10, succeeds=False).output
    assert cluster.values()["driver"]["version"] == cluster.old


@pytest.mark.slow
def test_a_killed_run_is_continued_and_a_stale_upgrade_done_fools_neither(cluster):
    lab.wait_for(lambda: cluster.state("gpu-2") == "upgrade-done", "the label from before")
    cluster.set_fault("gpu-2", stalls=cluster.new)
    with Observer(cluster) as observer:
        first = start(cluster, cluster.new)
        first.wait_until(lambda: cluster.versions()[1] is None, "the second node's turn")
        cluster.api.label("gpu-2", {"nvidia.com/gpu-driver-upgrade-state": "upgrade-done"})
        first.kill()
        assert (cluster.versions(), cluster.cordoned()) == ([cluster.new, None, cluster.old], ["gpu-2"])
        cluster.api.call("DELETE", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/gpuops-nvidia-run")

        second = start(cluster, cluster.new)
        second.wait_until(lambda: "it is out of service" in second.output, "its plan")
        assert (cluster.versions(), cluster.cordoned()) == ([cluster.new, None, cluster.old], ["gpu-2"])
        cluster.set_fault("gpu-2", stalls=None)
        result = second.result()
    observer.assert_safe()
    cluster.assert_at_rest(*[cluster.new] * 3)
    row = next(row for row in result.reports["upgrade_driver"]["nodes"] if row["node"] == "gpu-3")
    seen = [row[key] for key in ("driver_before", "driver_after", "driver_wanted", "upgrade_state")]
    assert seen == [cluster.old, cluster.new, cluster.new, "upgrade-done"]
    assert "gpu-3: pod-restart-required" in result.output
    assert helm_upgrade(cluster) == cluster.new
    assert upgrade(cluster, cluster.new).changed == 0


@pytest.mark.slow
def test_a_bad_tag_from_kubectl_costs_one_node_which_is_restored(cluster):
    pods = cluster.driver_pods()
    with Observer(cluster) as observer:
        kubectl_patch(cluster, MISSING)
        taken = taken_by_the_controller(cluster)
        upgrade(cluster, cluster.old)
    cluster.assert_at_rest(*[cluster.old] * 3)
    assert observer.ever_out == {taken}
    assert [name for name, uid in cluster.driver_pods().items() if uid != pods[name]] == [taken]
    assert helm_upgrade(cluster) == cluster.old


def test_a_bad_tag_is_refused_before_any_change(cluster):
    with Observer(cluster) as observer:
        result = upgrade(cluster, MISSING, succeeds=False)
    assert result.errors("upgrade_driver") == {"rollout-failed"}
    assert f"can't pull the image registry.lab.test/nvidia/driver:{MISSING}-ubuntu24.04" in result.output
    assert (observer.ever_out, cluster.held(), cluster.values()["driver"]["version"]) == (set(), [], cluster.old)


@pytest.mark.slow
def test_a_rollout_from_kubectl_is_joined(cluster):
    for name in cluster.names:
        cluster.set_fault(name, stalls=cluster.new)
    kubectl_patch(cluster, cluster.new)
    taken = taken_by_the_controller(cluster)
    running = start(cluster, cluster.new)
    running.wait_until(lambda: len(cluster.held()) == 3, "the holds")
    for name in cluster.names:
        cluster.set_fault(name, stalls=None)
    assert running.result().reports["upgrade_driver"]["cluster"]["order"][0] == taken
    cluster.assert_at_rest(*[cluster.new] * 3)
    assert helm_upgrade(cluster) == cluster.new


@pytest.mark.slow
def test_a_node_cordoned_beforehand_stays_so_and_stalls_nothing(cluster):
    cluster.cordon("gpu-3")
    result = upgrade(cluster, cluster.new)
    assert [(f["id"], f["node"]) for f in result.reports["upgrade_driver"]["findings"]] == [("node-cordoned", "gpu-3")]
    assert cluster.cordoned() == ["gpu-3"]
    cluster.cordon("gpu-3", False)
    cluster.assert_at_rest(*[cluster.new] * 3)


@pytest.mark.slow
def test_a_failure_holds_the_others_and_upgrade_failed_is_brought_back(cluster):
    cluster.set_fault("gpu-1", crashes=C)
    with Observer(cluster) as observer:
        result = upgrade(cluster, C, succeeds=False)
        assert result.statuses("upgrade_driver") == {"gpu-1": "failed", "gpu-2": "held", "gpu-3": "held"}
        assert "keeps crashing" in result.output
        assert f"-e gpu_driver_version={cluster.old}" in result.output
        lab.wait_for(lambda: cluster.state("gpu-1") == "upgrade-failed", "the controller to give up", 200)
        upgrade(cluster, cluster.old)
    cluster.set_fault("gpu-1", crashes=None)
    cluster.assert_at_rest(*[cluster.old] * 3)
    assert observer.ever_out == {"gpu-1"}


@pytest.mark.slow
def test_on_request_a_failure_takes_every_node_back(cluster):
    cluster.set_fault("gpu-2", crashes=C)
    with Observer(cluster) as observer:
        result = upgrade(cluster, C, gpu_on_failure="rollback", succeeds=False)
    cluster.set_fault("gpu-2", crashes=None)
    observer.assert_safe()
    cluster.assert_at_rest(*[cluster.old] * 3)
    assert result.statuses("upgrade_driver") == {"gpu-1": "rolled-back", "gpu-2": "rolled-back", "gpu-3": "unchanged"}
    assert cluster.values()["driver"]["version"] == cluster.old


@pytest.mark.slow
def test_a_canary_leaves_the_rest_held_and_another_skip_label_stays(cluster):
    cluster.api.label("gpu-3", {SKIP: "true"})
    canary = upgrade(cluster, cluster.new, "--limit=gpu-1")
    assert "nodes-held" in canary.findings("upgrade_driver")
    assert (cluster.versions(), cluster.held()) == ([cluster.new, cluster.old, cluster.old], ["gpu-2", "gpu-3"])
    assert upgrade(cluster, cluster.new, succeeds=False).errors("upgrade_driver") == {"node-skips-upgrades"}
    assert (cluster.versions(), cluster.held()) == ([cluster.new, cluster.new, cluster.old], ["gpu-3"])
    upgrade(cluster, cluster.old, gpu_max_unavailable="2", gpu_skip_nodes="gpu-3")
    assert (cluster.versions(), cluster.held()) == ([cluster.old] * 3, ["gpu-3"])
