"""gpu_driver_groups: reading it, and what a change to it may do."""

from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.groups import check_groups
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster import fence
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.enrolment import Known, plan_enrolments
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import merge
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.hosts import Host
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.node import Node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate.groups import plan_grouping
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.operator_change.steps import Scope
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.change import group_labels
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.driver_settings import Group, parse_groups
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.succession import Succession, plan_succession
from support import builders as build
from support.rollout_cases import NEW, change, found, grouped, release, served, spec, steps

GOOD = {"name": "a", "nodeSelector": {"type": "a"}}
TWO = grouped(a=["gpu-1"], b=["gpu-2"])
REMOVED = {"driver-would-be-removed"}
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda below: st.lists(below, max_size=2) | st.dictionaries(st.text(max_size=3), below, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(["name", "nodes", "nodeSelector", "version", "upgradePolicy"]), anything))
def test_any_entry_gives_a_group_or_a_message(changes):
    try:
        (group,) = parse_groups([{**GOOD, **changes}])
    except ClusterError as error:
        assert "group" in str(error)
    else:
        assert all(isinstance(text, str) for text in (group.name, *group.nodes, *group.selector.values()))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([{**GOOD, "version": 580.10}], "580.10 becomes 580.1"),
        ([{**GOOD, "name": "B300"}], "lower-case"),
        ([{"name": "a"}], "needs a nodeSelector"),
        ([{**GOOD, "nodeSelector": {"type": "a b"}}], "isn't a valid node label"),
        ([{**GOOD, "upgradePolicy": {"podDeletion": {}, "gpuPodDeletion": {}}}], "both"),
        ([GOOD, GOOD], "2 groups called a"),
        (GOOD, "must be a list"),
    ],
)
def test_bad_groups_are_refused_with_the_cause(given, message):
    with pytest.raises(ClusterError, match=message):
        parse_groups(given)


def test_a_survey_gives_text():
    groups = parse_groups("- {name: a, nodeSelector: {fast: true}, nodes: 'gpu-1, gpu-2', version: 580}")
    assert groups == (Group("a", ("gpu-1", "gpu-2"), {"nodeSelector": {"fast": "true"}, "version": "580"}),)


def test_nodes_go_by_either_name_and_must_exist():
    hosts = [Host("rack7", "gpu-1")]
    assert group_labels([Group("b", ("rack7", "gpu-2"), spec("b"))], hosts, TWO.nodes) == {"gpu-1": {"type": "b"}}
    with pytest.raises(ClusterError, match="gpu-3, which is no Node"):
        group_labels([Group("b", ("gpu-3",), spec("b"))], hosts, TWO.nodes)
    with pytest.raises(ClusterError, match="both a and b"):
        group_labels([Group("a", ("rack7",), spec("a")), Group("b", ("gpu-1",), spec("b"))], hosts, TWO.nodes)


@pytest.mark.parametrize(
    ("groups", "errors"),
    [
        ({"a": spec("a", version=NEW), "b": spec("b")}, set()),
        ({"a": spec("a")}, {*REMOVED, "node-in-no-group"}),
        ({"a": spec("a"), "b": spec("c")}, {*REMOVED, "node-in-no-group"}),
        ({"a": spec("a"), "b": spec("b", usePrecompiled=True)}, set()),
        ({"a": spec("a"), "renamed": spec("b")}, set()),
    ],
    ids=["version", "delete", "selector", "immutable", "rename"],
)
def test_no_change_takes_the_driver_from_under_a_node(groups, errors):
    assert found(TWO, change(TWO, groups=groups)) == errors


@pytest.mark.parametrize(
    ("groups", "replaced", "nodes"),
    [
        ({"a": spec("a", version=NEW), "b": spec("b")}, set(), set()),
        ({"a": spec("a"), "renamed": spec("b")}, {"b"}, {"gpu-2"}),
        ({"a": spec("a"), "b": spec("b", usePrecompiled=True)}, {"b"}, {"gpu-2"}),
        ({"a": spec("b"), "b": spec("a")}, set(), {"gpu-1", "gpu-2"}),
        ({"a": spec("a"), "rest": {"default": True, "version": NEW}}, {"b"}, {"gpu-2"}),
    ],
    ids=["version", "rename", "immutable", "swap", "default"],
)
def test_a_driver_pod_is_orphaned_only_where_its_group_gives_way(groups, replaced, nodes):
    wanted = change(TWO, groups=groups)
    assert plan_succession(wanted, TWO) == Succession(replaced, nodes)
    assert found(TWO, wanted) == set()
    assert {step.node for step in steps(TWO, wanted) if step.drains} >= nodes


@pytest.mark.parametrize(("chart", "commands"), [("v25.3.0", 3), ("v26.3.3", 1), ("v26.7.0", 0)])
def test_the_switch_to_groups_needs_a_controller_that_keeps_the_pods(chart, commands):
    policy = merge(build.policy(), {"metadata": {"labels": {"app.kubernetes.io/version": chart}}})
    releases = {key: replace(each, chart_version=chart) for key, each in served().releases.items()}
    one = served(build.operator_node(labels={"type": "a"}), policy=policy, releases=releases)
    wanted = change(one, groups={"a": spec("a")}, chart=chart)
    fixes = [each.fix for each in check_groups(wanted, one, ["gpu-1"], ["gpu-1"], plan_succession(wanted, one))]
    assert "".join(fixes).count("make install") == commands


def test_a_successor_that_could_preempt_the_running_pod_is_refused():
    low = replace(TWO, pods=[replace(pod, priority_class="low") for pod in TWO.pods])
    assert found(low, change(low, groups={"a": spec("a"), "c": spec("b")})) == REMOVED
    assert found(low, change(low, groups={"a": spec("a"), "c": spec("b", priorityClassName="low")})) == set()


def test_a_node_whose_pod_is_orphaned_already_must_keep_a_group():
    pods = [
        replace(pod, owner_kind="", owner_name="") if (pod.node, pod.component) == ("gpu-2", "driver") else pod
        for pod in TWO.pods
    ]
    held = replace(TWO, pods=pods)
    assert found(held, change(held, groups={"a": spec("a")})) >= REMOVED
    assert found(held, change(held, groups={"a": spec("a"), "b": spec("b")})) == set()


MANIFEST = """
apiVersion: nvidia.com/v1alpha1
kind: NVIDIADriver
metadata: {name: l40s-580.105.08, uid: "1", labels: {team: ml, app.kubernetes.io/managed-by: Helm}}
spec: {version: 580.105.08, nodeSelector: {type: a}}
status: {state: ready}
"""


@pytest.mark.parametrize(
    "given", [MANIFEST, f"---{MANIFEST}---\n", yaml.safe_load(MANIFEST), [yaml.safe_load(MANIFEST)]]
)
def test_a_whole_manifest_is_a_group(given):
    own = {"version": "580.105.08", "nodeSelector": {"type": "a"}}
    assert parse_groups(given) == (Group("l40s-580.105.08", (), own, {"labels": {"team": "ml"}}),)


def test_another_kind_of_manifest_is_named():
    with pytest.raises(ClusterError, match="the ConfigMap l40s"):
        parse_groups(MANIFEST.replace("NVIDIADriver", "ConfigMap"))


def test_no_other_switch_of_mode_does():
    one = served(build.operator_node(labels={"type": "a"}))
    assert found(one, change(one, groups={"a": spec("a")})) == REMOVED
    assert found(one, change(one, {"driver": {"enabled": False}})) == REMOVED
    assert found(TWO, change(TWO, {"driver": {"nvidiaDriverCRD": {"enabled": False}}})) == REMOVED


def test_a_relabel_is_a_move_if_the_node_is_in_the_run():
    wanted = change(TWO, groups={"a": spec("a")}, labels={"gpu-2": {"type": "a"}})
    assert [(step.node, step.action) for step in steps(TWO, wanted)] == [("gpu-2", "move"), ("gpu-1", "keep")]
    assert found(TWO, wanted) == set()
    assert found(TWO, wanted, Scope(set_aside={"gpu-2"})) == REMOVED


selectors = st.dictionaries(st.sampled_from("xy"), st.sampled_from("01"), min_size=1)


@given(selectors, selectors, st.dictionaries(st.sampled_from("xy"), st.sampled_from("01")))
def test_an_overlap_is_an_error_and_was_warned_of(one, other, labels):
    cluster = replace(grouped(a=[]), nodes={"gpu-1": build.node(labels=labels, offers={})}, pods=())
    wanted = change(cluster, groups={"a": spec("", nodeSelector=one), "b": spec("", nodeSelector=other)})
    matches = sum(selector.items() <= labels.items() for selector in (one, other))
    warnings = found(cluster, wanted, severity="warning")
    assert found(cluster, wanted) == [{"node-in-no-group"}, set(), {"groups-overlap"}][matches]
    assert matches < 2 or "groups-may-overlap" in warnings


def test_a_migration_labels_at_the_hand_over_and_a_rollback_takes_it_back():
    cluster = build.cluster(build.node(labels={"type": "old"}))
    (enrolment,) = plan_enrolments(cluster, {"gpu-1": Known(group_labels={"type": "a", "rack": "7"})}, "operator")
    assert "type" not in enrolment.labels
    assert {"type": "a", "rack": "7"}.items() <= fence.handed_over(build.node(), enrolment.record).items()
    assert {"type": "old", "rack": None}.items() <= fence.handed_back(build.node(), enrolment.record).items()


def test_a_migration_refuses_a_node_without_a_group_and_warns_of_an_early_match():
    cluster = build.cluster(build.node(), build.node("gpu-2"), build.node("gpu-3", {"type": "b"}))
    plan = release(cluster, groups={"a": spec("a", version=NEW), "b": spec("b")})
    grouping = plan_grouping([Group("a", ("gpu-1",), spec("a"))], plan, cluster, [], list(cluster.nodes))
    assert grouping.versions["gpu-1"] == ("a", NEW)
    assert [(finding.id, finding.severity, finding.node) for finding in grouping.findings] == [
        ("node-in-no-group", "error", "gpu-2"),
        ("group-selects-waiting-nodes", "warning", None),
    ]


@pytest.mark.parametrize(
    ("labels", "errors"), [({"type": "a", "zone": "z"}, {"groups-overlap"}), ({"zone": "z"}, set())]
)
def test_an_overlap_counts_on_a_node_without_gpus(labels, errors):
    cluster = grouped(a=["gpu-1"])
    cluster = replace(cluster, nodes={**cluster.nodes, "cpu": Node("cpu", labels)})
    assert found(cluster, change(cluster, groups={"a": spec("a"), "b": spec("", nodeSelector={"zone": "z"})})) == errors
