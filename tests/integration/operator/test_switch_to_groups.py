"""From one driver to groups, and groups that give way to others. The tests build on each other."""

import json
import re
import shlex

import pytest

from support.observer import Observer
from support.simulated_cluster import SimulatedCluster

pytestmark = pytest.mark.slow
OLD, NEW = "580.105.08", "580.126.20"
DRIVERS = "/apis/nvidia.com/v1alpha1/nvidiadrivers"


def group(kind, version, *nodes, **spec):
    return {
        "name": f"{kind}-{version}",
        "nodeSelector": {"node.type": kind},
        "version": version,
        "nodes": nodes,
        **spec,
    }


GROUPS = [group("b300", OLD, "gpu-1"), group("l40s", OLD, "gpu-2", "gpu-3")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=3) as cluster:
        cluster.play("install", gpu_driver_version=OLD)
        yield cluster


def apply(cluster, groups, *arguments, **variables):
    settings = {"gpu_operator_chart": str(cluster.charts[cluster.release]), "gpu_confirm": True, **variables}
    return cluster.play("driver_groups", *arguments, gpu_driver_groups=groups, **settings)


def names(cluster):
    return sorted(driver["metadata"]["name"] for driver in cluster.api.items(DRIVERS))


def test_an_older_chart_is_refused_with_the_command_that_upgrades_it(cluster):
    chart = {"gpu_operator_chart": str(cluster.charts["v26.7.0"]), "gpu_driver_groups": GROUPS, "gpu_confirm": True}
    both = cluster.play("install", gpu_operator_chart_version="v26.7.0", succeeds=False, **chart)
    assert both.errors("install") == {"driver-would-be-removed"}
    (fix,) = {found["fix"] for found in apply(cluster, GROUPS, succeeds=False).reports["driver_groups"]["findings"]}
    (arguments,) = re.findall(r'make install CONFIRM=1 ANSIBLE_EXTRA_ARGS="(.*?)"', fix)

    (cluster.folder / "groups.json").write_text(json.dumps({"gpu_nodes": {"vars": {"gpu_driver_groups": GROUPS}}}))
    del chart["gpu_driver_groups"]
    cluster.play("install", "--inventory", cluster.folder / "groups.json", *shlex.split(arguments), **chart)
    cluster.release = "v26.7.0"
    assert names(cluster) == []


def test_the_switch_takes_one_node_at_a_time_and_only_those_in_the_limit(cluster):
    pods = cluster.driver_pods()
    with Observer(cluster) as seen:
        result = apply(cluster, GROUPS, "--limit", "gpu-2")
        assert [name for name in cluster.names if cluster.driver_pods()[name] != pods[name]] == ["gpu-2"]
        assert (cluster.held(), seen.ever_out) == (["gpu-1", "gpu-3"], {"gpu-2"})
        assert "nodes-held" in result.findings("driver_groups")
        assert not cluster.play("diagnose", gpu_hosts="localhost").errors("diagnose")
        result = apply(cluster, GROUPS)
    seen.assert_safe()
    assert result.statuses("driver_groups") == {"gpu-1": "moved", "gpu-2": "unchanged", "gpu-3": "moved"}
    cluster.assert_at_rest(OLD, OLD, OLD)
    assert not set(pods.values()) & set(cluster.driver_pods().values())
    assert not apply(cluster, GROUPS).changed


def test_a_group_that_is_renamed_with_its_version_is_a_move(cluster):
    pods, groups = cluster.driver_pods(), [GROUPS[0], group("l40s", NEW)]
    with Observer(cluster) as seen:
        apply(cluster, groups, gpu_canary=True)
        assert (cluster.versions(), cluster.driver_pods()["gpu-3"]) == ([OLD, NEW, OLD], pods["gpu-3"])
        apply(cluster, groups)
    seen.assert_safe()
    cluster.assert_at_rest(OLD, NEW, NEW)
    assert (names(cluster), cluster.driver_pods()["gpu-1"]) == ([f"b300-{OLD}", f"l40s-{NEW}"], pods["gpu-1"])


def test_the_groups_as_kubectl_prints_them_change_nothing(cluster):
    assert not apply(cluster, cluster.client("kubectl", "get", "nvidiadrivers", "-o", "yaml")).changed


def test_a_group_that_is_dropped_under_a_node_is_refused(cluster):
    assert "driver-would-be-removed" in apply(cluster, GROUPS[:1], succeeds=False).errors("driver_groups")


def test_a_taint_that_would_keep_the_next_driver_pod_off_is_refused(cluster):
    cluster.client("kubectl", "taint", "node", "gpu-1", "team=ml:NoSchedule")
    result = apply(cluster, [group("b300", NEW), group("l40s", NEW)], succeeds=False)
    assert result.errors("driver_groups") == {"taint-not-tolerated"}


def test_a_node_that_is_held_with_an_orphaned_pod_can_change_its_group_or_be_rolled_back(tmp_path):
    with SimulatedCluster(tmp_path, nodes=3, release="v26.7.0", hosts="standalone") as cluster:
        cluster.play("migrate", gpu_confirm=True, gpu_driver_version=OLD, gpu_max_unavailable=3)
        apply(cluster, GROUPS, "--limit", "gpu-1")
        apply(cluster, [group("b300", OLD, "gpu-1", "gpu-2"), group("l40s", OLD)], "--limit", "gpu-2")
        assert (cluster.versions(), cluster.node("gpu-2")["metadata"]["labels"]["node.type"]) == ([OLD] * 3, "b300")
        assert cluster.play("rollback", "--limit", "gpu-3", gpu_confirm=True).statuses("rollback") == {
            "gpu-3": "rolled-back"
        }


def test_an_operator_without_groups_is_installed_and_says_so_and_a_taint_is_named_first(tmp_path):
    values = {"driver": {"nvidiaDriverCRD": {"enabled": True, "deployDefaultCR": False}}}
    with SimulatedCluster(tmp_path, nodes=1, release="v26.7.0") as cluster:
        cluster.client("kubectl", "taint", "node", "gpu-1", "team=ml:NoSchedule")
        refused = cluster.play("install", gpu_operator_values=values, succeeds=False)
        assert refused.errors("install") == {"taint-not-tolerated"}
        assert "operator.tolerations" in refused.output and "daemonsets.tolerations" in refused.output
        cluster.client("kubectl", "taint", "node", "gpu-1", "team-")

        assert cluster.play("install", gpu_operator_values=values).findings("install") == {"node-in-no-group"}

        spec = {"version": NEW, "nodeSelector": {"kubernetes.io/os": "linux"}}
        metadata = {"name": "all", "labels": {"team": "ml"}}
        apply(
            cluster, [{"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": metadata, "spec": spec}]
        )
        cluster.assert_at_rest(NEW)
        assert cluster.api.get(f"{DRIVERS}/all")["metadata"]["labels"]["team"] == "ml"
