import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.toolkit import choose_version
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.selectors import blocking_taints
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.device_plugin import plan, release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.device_plugin.release import (
    PluginSettings,
    Wanted,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import ClusterRecord
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from support import builders as b
from support.diagnosis_cases import RUNC, TAINT, UPGRADED

NO_TOOLKIT = {"rehearsal": {"toolkit_needed": True, "toolkit_offered": False}}
OURS = Wanted(b.daemonset(nodeSelector={label.GPU_PRESENT: "true"}), "0.17.1", False, {})


def decided(host, cluster=None):
    cluster = cluster or b.cluster()
    return plan.decide(host, cluster.nodes[host.node], cluster)


@pytest.mark.parametrize(
    ("facts", "action"),
    [
        ({}, "verify"),
        ({"gpus": []}, "skip"),
        (RUNC, "set-runtime"),
        (NO_TOOLKIT, "set-runtime"),
        ({"runtime__handlers": [b.handler(binary_exists=False)]}, "set-runtime"),
    ],
)
def test_only_a_change_of_runtime_takes_a_turn(facts, action):
    found = decided(b.host(**facts))
    assert (found.action, found.action != "skip" and found.drains) == (action, action == "set-runtime")


def test_a_stopped_turn_keeps_what_the_node_offered():
    turn = Turn("device_plugin", False, 0, True, {"goal": {"resources": {b.GPU: 8}}})
    found = decided(b.host(), b.cluster(b.node(offers={}), turns={b.NODE: turn}))
    assert (found.action, found.resources) == ("resume", {b.GPU: 8})


@pytest.mark.parametrize(
    ("host", "cluster", "repository", "refusals"),
    [
        (b.host(**NO_TOOLKIT), b.cluster(), True, []),
        (b.host(**NO_TOOLKIT), b.cluster(), False, ["toolkit-unavailable"]),
        (b.host(**NO_TOOLKIT, **UPGRADED), b.cluster(), False, ["driver-not-working"]),
        (b.clean_host(), b.cluster(), True, ["driver-not-working"]),
        (b.host(), b.operator_cluster(), True, ["operator-plugin-present"]),
        (b.host(), b.cluster(policy=b.policy()), True, ["operator-plugin-present"]),
        (b.host(), b.cluster(b.node(labels={label.FENCE: "false"}), policy=b.policy()), True, []),
    ],
)
def test_the_lowest_layer_in_the_way_is_named(host, cluster, repository, refusals):
    assert [found.id for found in plan.check_host(decided(host, cluster), cluster, repository)] == refusals


@pytest.mark.parametrize(
    ("changes", "refusals"),
    [
        ({}, []),
        ({"pods": [b.operand_pod("plugin", "gpu-2")]}, ["operator-plugin-present"]),
        ({"pods": [b.plugin_pod("gpu-2", owner_name="another")]}, ["other-plugin-present"]),
        ({"pods": [b.operand_pod("plugin", "gpu-3")]}, []),
        ({"plugin_pods": []}, ["other-plugin-present"] * 2),  # GPUs from a plugin that we don't know
        ({"record": ClusterRecord("gpu-operator", "gpu-operator")}, ["migration-unfinished"]),
    ],
)
def test_nodes_outside_the_run_count_where_the_plugin_lands(changes, refusals):
    ours, unlabelled = b.node(labels={label.GPU_PRESENT: None}), b.node("gpu-3", {label.GPU_PRESENT: None})
    cluster = b.cluster(ours, b.node("gpu-2"), unlabelled, **changes)
    assert [found.id for found in plan.check_plugin(OURS, [ours], cluster)] == refusals


def test_a_selector_that_leaves_the_node_out_is_refused():
    wanted = Wanted(b.daemonset(nodeSelector={"pool": "a"}), "0.17.1", True, {})
    assert [found.id for found in plan.check_plugin(wanted, [b.node()], b.cluster())] == ["plugin-cannot-land"]


def test_the_label_lets_the_real_chart_land(upstream):
    values = yaml.safe_load((upstream / f"device-plugin/v{release.DEFAULT_VERSION}/values.yaml").read_text())
    wanted = Wanted(b.daemonset(affinity=values["affinity"]), "", True, {})
    node = b.node(labels={label.GPU_PRESENT: None, label.PCI: None})
    assert (wanted.lands_on(node), wanted.lands_on(node, labelled=True)) == (False, True)


taints = st.fixed_dictionaries(
    {
        "key": st.sampled_from(["a", "b", b.GPU, "node.kubernetes.io/unschedulable"]),
        "value": st.sampled_from(["", "x"]),
        "effect": st.sampled_from(["NoSchedule", "NoExecute", "PreferNoSchedule"]),
    }
)


@given(st.lists(st.lists(taints, max_size=4, unique_by=lambda t: (t["key"], t["effect"])), max_size=3))
def test_every_taint_gets_tolerated_once(per_node):
    nodes = [b.node(taints=tuple(each)) for each in per_node]
    tolerations = release.with_tolerations([b.TOLERATE_GPU], nodes)
    assert not any(blocking_taints(node.taints, tolerations) for node in nodes)
    assert release.with_tolerations(tolerations, nodes) == tolerations
    assert len({str(toleration) for toleration in tolerations}) == len(tolerations)


def test_a_daemonset_that_exists_keeps_its_version_and_its_nodes():
    current = b.daemonset(image="mirror.test:5000/nvidia/k8s-device-plugin:v0.19.3")
    assert not release.plan_manifest(PluginSettings(), current, [b.node()]).changed
    wanted = release.plan_manifest(PluginSettings(version="v0.20.0"), current, [b.node(taints=(TAINT,))])
    assert wanted.daemonset.images == ["mirror.test:5000/nvidia/k8s-device-plugin:v0.20.0"]
    assert [toleration["key"] for toleration in wanted.daemonset.pod_spec["tolerations"]] == [b.GPU, "team"]
    assert "nodeSelector" not in wanted.daemonset.pod_spec


@pytest.mark.parametrize("repository", ["nvcr.io/nvidia/k8s-device-plugin", "mirror.test:5000/k8s-device-plugin"])
@pytest.mark.parametrize("digest", ["", "@sha256:abc"])
def test_an_image_without_a_tag(repository, digest):
    current = b.daemonset(image=repository + digest)
    wanted = release.plan_manifest(PluginSettings(version="0.17.1"), current, [b.node()])
    assert wanted.daemonset.images == [f"{repository}:v0.17.1"]
    with pytest.raises(ClusterError, match="has no tag"):
        release.plan_manifest(PluginSettings(image_repository="mirror.test/plugin"), current, [b.node()])


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("", "1.17.10-1"),
        ("1.17.8", "1.17.8-1"),
        ("1.17", None),
        ("1.18.0~rc.1-1", "1.18.0~rc.1-1"),
        ("1.6.0", "1.6.0-1"),
    ],
)
def test_the_toolkit_version(wanted, chosen):
    assert choose_version(["1.6.0-1", "1.17.8-1", "1.17.10-1", "1.18.0~rc.1-1"], wanted, "1.7.0") == chosen
