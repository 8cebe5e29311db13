from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster import fence
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.enrolment import Known, plan_enrolments
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import merge
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.selectors import may_land
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.workloads import DaemonSet
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.standalone import confinement, is_confined
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import NodeRecord, encode
from support import builders as b

HOST_DRIVER = b.policy(driver__enabled=False, toolkit__enabled=False)


def patched(node, labels, record=None):
    merged = {name: value for name, value in {**node.labels, **labels}.items() if value is not None}
    return replace(node, labels=merged, annotations={label.RECORD: encode(record)} if record else node.annotations)


def enrol(cluster, known=None, owner="operator"):
    planned = plan_enrolments(cluster, known or {}, owner)
    nodes = {e.node: patched(cluster.nodes[e.node], e.labels, e.record) for e in planned}
    return replace(cluster, nodes={**cluster.nodes, **nodes})


def test_every_gpu_node_is_fenced_also_outside_the_run():
    hand_labelled = b.node("gpu-2", {label.PCI: None})
    cpu = b.node("cpu", {label.PCI: None, label.GPU_PRESENT: None}, offers={})

    after = enrol(b.cluster(b.node(), hand_labelled, cpu), {"gpu-1": Known(driver="570.172.08")}).nodes

    assert [node.fenced for node in after.values()] == [True, True, False]
    assert after["gpu-2"].labels[label.PCI] == "true"
    assert after["gpu-2"].record.resources == {b.GPU: 4}


def test_a_node_that_runs_the_operators_driver_is_never_fenced():
    assert plan_enrolments(b.operator_cluster(), {}, "operator") == []
    node = enrol(b.operator_cluster(), {b.NODE: Known()}).nodes[b.NODE]
    assert (node.phase, node.fenced, node.labels[label.DEPLOY_DRIVER]) == ("done", False, "true")


def test_an_operator_that_is_already_there_keeps_its_plugin_on_waiting_nodes():
    cluster = b.operator_cluster(operands=b.operand_pods(driver=None, toolkit=None), policy=HOST_DRIVER)

    labels = enrol(cluster).nodes[b.NODE].labels

    assert label.FENCE not in labels
    assert [labels[b.DEPLOY_LABELS[part]] for part in ("driver", "toolkit", "plugin")] == ["false", "false", "true"]


def test_a_toolkit_that_runs_is_not_held_back():
    node = b.operator_node(labels={label.DEPLOY_DRIVER: "pre-installed"})
    cluster = b.operator_cluster(node, operands=b.operand_pods(driver=None))
    assert enrol(cluster).nodes[b.NODE].labels[label.DEPLOY_TOOLKIT] == "true"


def test_a_clean_node_that_joins_is_left_to_the_operator():
    assert plan_enrolments(b.operator_cluster(operands=[]), {}, "operator") == []


def test_an_unhealthy_node_gives_its_baseline_only_once_it_is_well():
    sick = enrol(b.cluster(b.node(allocatable={b.GPU: 3})))
    assert sick.nodes[b.NODE].record.resources is None
    well = enrol(b.cluster(replace(sick.nodes[b.NODE], allocatable={b.GPU: 4})))
    assert well.nodes[b.NODE].record.resources == {b.GPU: 4}


def test_a_waiting_node_without_a_driver_leaves_the_migration():
    (leaving,) = plan_enrolments(enrol(b.cluster()), {b.NODE: Known(driverless=True)}, "operator")
    assert leaving.record is None
    assert patched(enrol(b.cluster()).nodes[b.NODE], leaving.labels).labels == b.node().labels


def test_the_hand_over_clears_pre_installed_and_keeps_what_an_admin_switched_off():
    found = {
        label.DEPLOY_DRIVER: "pre-installed",
        label.DEPLOY + "dcgm-exporter": "false",
        label.DEPLOY_TOOLKIT: "false",
    }
    record = NodeRecord(labels=found, mig_profile="gpuops-1")
    node = b.node(labels={**found, label.FENCE: "false"})

    labels = patched(node, fence.handed_over(node, record)).labels

    assert {name: value for name, value in labels.items() if name.startswith((label.DEPLOY, label.MIG_CONFIG))} == {
        label.DEPLOY + "dcgm-exporter": "false",
        label.DEPLOY_MIG_MANAGER: "true",
        label.MIG_CONFIG: "gpuops-1",
    }


NAMES = [label.GPU_PRESENT, label.PCI, label.DEPLOY_DRIVER, label.FENCE, label.MIG_CONFIG, "team"]
LABELS = st.dictionaries(st.sampled_from(NAMES), st.sampled_from(["true", "false"]))


@given(LABELS, st.sampled_from(label.OUT_OF_SERVICE), st.integers(0, 4))
def test_no_later_run_overwrites_the_first_record_and_the_labels_come_back(labels, phase, left):
    start = replace(b.node(), labels=labels)
    cluster = enrol(b.cluster(start))
    record = cluster.nodes[b.NODE].record
    assert plan_enrolments(cluster, {}, "operator") == []

    node = patched(cluster.nodes[b.NODE], {**fence.handed_over(cluster.nodes[b.NODE], record), label.PHASE: phase})
    node = replace(node, allocatable={b.GPU: left}, capacity={b.GPU: left})
    assert plan_enrolments(b.cluster(node), {b.NODE: Known(driver="580.126.20")}, "operator") == []
    assert patched(node, fence.as_found(node, record)).labels == labels


EXPRESSION = st.fixed_dictionaries(
    {"key": st.sampled_from(NAMES), "operator": st.sampled_from(["Exists", "DoesNotExist"])}
)


@given(st.lists(st.lists(EXPRESSION, min_size=1, max_size=2), max_size=3), LABELS)
def test_a_confined_plugin_runs_where_it_did_and_only_where_it_is_let(terms, labels):
    required = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}} if terms else None
    before = b.daemonset(affinity=affinity)

    after = DaemonSet(merge(before.raw, confinement(before)))

    assert is_confined(after) and not is_confined(before)
    assert confinement(after) == confinement(before)
    assert not may_land(after.pod_spec, b.NODE, labels)
    allowed = {**labels, label.STANDALONE: "true"}
    assert may_land(after.pod_spec, b.NODE, allowed) == may_land(before.pod_spec, b.NODE, labels)
