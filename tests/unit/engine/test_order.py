import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.eviction import DrainPolicy
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.plan import SKIP, Choices, NodePlan
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine import order
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.fleet import Fleet
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.guards import check_settings, check_turns
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.hosts import Host
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate import decisions
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import ClusterRecord, NodeRecord, encode
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn, unavailable_limit, with_claim
from support import builders as b

DIRTY = {"packages": ["nvidia-driver-570"]}
TURN = Turn("migrate", was_cordoned=False, since=1.0)
PHASES = [None, "pending", "drained", "cleaned", "handed-over", "done", "rolling-back"]


def enrolled(phase, name=b.NODE, **changes):
    annotations = {label.RECORD: encode(NodeRecord(resources={b.GPU: 4}))} if phase else {}
    return b.node(name, {label.PHASE: phase}, annotations=annotations, **changes)


def racked(nodes, **choices):
    """`nodes` are (rack, state, GPUs in use). Each needs a migration."""
    names = [f"gpu-{number}" for number in range(1, len(nodes) + 1)]
    made, pods = [], []
    for name, (rack, state, used) in zip(names, nodes, strict=True):
        made.append(b.node(name, {"rack": rack}, cordoned=state == "cordoned", ready=state != "dead"))
        pods += [b.workload(f"on-{name}", name, used, labels={"job": str(state == "busy")})]
    turns = {name: TURN for name, (_rack, state, _used) in zip(names, nodes, strict=True) if state == "out"}
    hosts = [b.host(name) for name, (_rack, state, _used) in zip(names, nodes, strict=True) if state != "dead"]
    settings = Choices(topology_key="rack", drain=DrainPolicy(wait_for_jobs="job=True"), **choices)
    fleet = Fleet(b.cluster(*made, pods=pods, turns=turns), hosts, settings)
    return fleet, order.plan_nodes(fleet, lambda host, _node, _cluster: NodePlan(host, "migrate"))


def names_of(plans):
    return [plan.host.name for plan in plans]


def test_least_harm_goes_first_and_the_racks_take_turns():
    nodes = [
        ("a", "busy", 1),
        ("a", "up", 4),
        ("a", "up", 0),
        ("a", "up", 0),
        ("b", "up", 0),
        ("c", "cordoned", 4),
        ("d", "out", 4),
    ]
    assert names_of(racked(nodes)[1]) == ["gpu-7", "gpu-6", "gpu-3", "gpu-4", "gpu-5", "gpu-2", "gpu-1"]
    assert names_of(racked([(rack, "up", 0) for rack in "aabb"])[1]) == ["gpu-1", "gpu-3", "gpu-2", "gpu-4"]


@pytest.mark.parametrize(
    ("choices", "blocked"),
    [
        ({}, {"gpu-1", "gpu-3"}),
        ({"skip_nodes": ("gpu-2",)}, {"gpu-3"}),
        ({"max_unavailable_per_domain": "100%"}, set()),
    ],
)
def test_a_node_that_is_down_for_another_reason_counts_in_its_domain(choices, blocked):
    fleet, plans = racked(
        [("a", "up", 0), ("a", "dead", 0), (None, "up", 0), (None, "dead", 0), ("b", "up", 0)], **choices
    )
    assert order.blocked_nodes(plans, fleet) == blocked


STATES = st.sampled_from(["up", "up", "busy", "cordoned", "out"])


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", None]), STATES, st.integers(0, 4)), min_size=1, max_size=9),
    st.randoms(),
)
def test_the_order_follows_from_the_fleet_alone(nodes, random):
    fleet, plans = racked(nodes)
    assert order.in_order(random.sample(plans, len(plans)), fleet) == plans
    found = [nodes[int(name[4:]) - 1] for name in names_of(plans) if name not in order.blocked_nodes(plans, fleet)]
    ranks = [(["out", "cordoned", "up", "busy"].index(state), used * (state != "out")) for _rack, state, used in found]
    assert ranks == sorted(ranks)


def planned(hosts, cluster, decide=decisions.decide_migration, **choices):
    return order.plan_nodes(Fleet(cluster, hosts, Choices(**choices)), decide)


@pytest.mark.parametrize(
    ("host", "cluster", "action", "cleaning"),
    [
        (b.host(rehearsal=DIRTY), b.cluster(), "migrate", True),
        (b.clean_host(), b.cluster(), "skip", True),
        (b.operator_host(), b.operator_cluster(), "skip", True),
        (b.operator_host(), b.operator_cluster(enrolled("done")), "skip", True),
        (b.operator_host(install_method="mixed", rehearsal=DIRTY), b.operator_cluster(), "clean-again", True),
        (b.clean_host(), b.cluster(enrolled("drained")), "resume", True),
        (b.host(rehearsal=DIRTY), b.cluster(enrolled("rolling-back")), "resume", True),
        (b.host(rehearsal=DIRTY), b.cluster(enrolled("pending"), turns={b.NODE: TURN}), "resume", True),
        (b.operator_host(), b.cluster(enrolled("handed-over")), "resume", False),
        (b.host(rehearsal=DIRTY), b.cluster(enrolled("handed-over")), "resume", True),
        (b.operator_host(), b.cluster(enrolled("done"), turns={b.NODE: TURN}), "resume", False),
    ],
)
def test_what_a_migration_does_with_a_node(host, cluster, action, cleaning):
    (plan,) = planned([host], cluster)
    assert (plan.action, plan.drains) == (action, cleaning)


@pytest.mark.parametrize(
    ("phase", "turns", "snapshot", "action", "restoring"),
    [
        (None, {}, False, "skip", True),
        ("pending", {}, False, "skip", True),
        ("pending", {}, True, "discard", False),
        ("pending", {b.NODE: TURN}, True, "roll-back", False),
        *((phase, {}, True, "roll-back", True) for phase in PHASES[2:]),
    ],
)
def test_what_a_rollback_does_with_a_node(phase, turns, snapshot, action, restoring):
    cluster = b.cluster(enrolled(phase), turns=turns)
    (plan,) = planned([b.host(rehearsal={"exists": snapshot})], cluster, decisions.decide_rollback)
    assert (plan.action, plan.drains) == (action, restoring)


def test_the_record_and_not_a_half_migrated_node_gives_the_baseline():
    cluster = b.cluster(enrolled("handed-over", offers={b.GPU: 3}))
    assert planned([b.operator_host()], cluster)[0].resources == {b.GPU: 4}
    assert planned([b.operator_host(expected_resources={b.GPU: 3})], cluster)[0].resources == {b.GPU: 3}


def test_a_node_in_flight_outside_the_run_blocks_it_until_it_is_set_aside():
    cluster = b.cluster(b.node(), enrolled("cleaned", "gpu-2"))

    def ids(**choices):
        plans = planned([b.host(rehearsal=DIRTY)], cluster, **choices)
        return [finding.id for finding in check_turns(plans, Fleet(cluster, (), Choices(**choices)), ["migrate"])]

    assert ids() == ["node-in-flight"]
    assert ids(skip_nodes=("gpu-2",)) == []
    assert ids(skip_nodes=("gpu-2", "gpu-22")) == ["skip-node-unknown"]


@given(st.lists(st.sampled_from(PHASES), min_size=1, max_size=12), st.integers(1, 4), st.randoms())
def test_nodes_in_flight_come_first(phases, limit, random):
    nodes = [enrolled(phase, f"gpu-{index}") for index, phase in enumerate(phases)]
    hosts = [b.host(node.name, rehearsal=DIRTY) for node in nodes]
    random.shuffle(hosts)
    cluster = b.cluster(*nodes)

    plans = planned(hosts, cluster)

    out = [node.name for node in nodes if node.phase in label.OUT_OF_SERVICE]
    assert [plan.host.node for plan in plans[: len(out)]] == out
    total, lowest = order.gpu_counts(plans, Fleet(cluster, hosts, Choices(max_unavailable=str(limit))))
    starting = sum(plan.action != SKIP for plan in plans) - len(out)
    assert (total, lowest) == (4 * len(nodes), total - 4 * max(len(out), min(limit, starting)))


@pytest.mark.parametrize(("setting", "limit"), [(1, 1), ("3", 3), ("25%", 2), ("1%", 1), ("100%", 10), (" 20 % ", 2)])
def test_the_limit_is_rounded_down_but_never_zero(setting, limit):
    assert unavailable_limit(setting, 10) == limit


@pytest.mark.parametrize("setting", [0, "0%", -1, "101%", "1.5", "", "two"])
def test_a_limit_that_makes_no_sense_is_refused(setting):
    with pytest.raises(ClusterError, match="gpu_max_unavailable"):
        unavailable_limit(setting, 10)


def test_a_turn_that_is_claimed_again_remembers_the_first_cordon():
    turns = with_claim({"a": TURN}, "a", Turn("rollback", was_cordoned=True, since=9.0), 1, ())
    assert turns == {"a": Turn("rollback", was_cordoned=False, since=1.0)}


def test_hosts_must_agree_on_who_owns_the_driver():
    hosts = [Host(name, name, settings={"gpu_driver_owner": name}) for name in ("host", "operator")]
    assert [(f.id, f.node) for f in check_settings(hosts)] == [("settings-differ", "operator")]
    assert check_settings(hosts[:1]) == []


@pytest.mark.parametrize(("one", "other"), [(1, "1"), (True, "true"), (False, "False")])
def test_the_same_setting_from_an_ini_and_a_yaml_inventory_is_no_disagreement(one, other):
    assert check_settings([Host("a", settings={"x": one}), Host("b", settings={"x": other})]) == []


@pytest.mark.parametrize(
    ("rehearsal", "host", "drains"),
    [
        ({"exists": False}, b.host, False),
        ({"exists": True, "problems": [{"id": "snapshot-damaged"}]}, b.host, False),
        ({"exists": False}, b.clean_host, True),
    ],
)
def test_a_rollback_whose_snapshot_is_lost_ends_with_a_proof_once_the_driver_is_back(rehearsal, host, drains):
    cluster = b.cluster(enrolled("rolling-back"), turns={b.NODE: TURN})
    (plan,) = planned([host(rehearsal=rehearsal)], cluster, decisions.decide_rollback)
    assert (plan.action, plan.drains) == ("roll-back", drains)


@pytest.mark.parametrize(("state", "refused"), [("pod-restart-required", ["gpu-2"]), ("upgrade-done", [])])
def test_no_node_starts_while_the_operator_has_one_out(state, refused):
    other = b.operator_node("gpu-2", {label.UPGRADE_STATE: state})
    cluster = b.operator_cluster(b.node(), other, operands=b.operand_pods("gpu-2"))
    plans = planned([b.host()], cluster)
    assert [found.node for found in check_turns(plans, Fleet(cluster), ["migrate"])] == refused


@pytest.mark.parametrize(("phase", "action"), [(None, "roll-back"), ("pending", "discard")])
def test_a_rollback_leaves_the_snapshot_of_a_repair_alone(phase, action):
    cluster = b.cluster(enrolled(phase), record=ClusterRecord("gpu-operator", "gpu-operator"))

    def decided(*components):
        host = b.host(toolkit_version=None, rehearsal={"exists": True, "components": list(components)})
        return planned([host], cluster, decisions.decide_rollback)[0].action

    assert (decided("driver"), decided("driver", "toolkit")) == ("skip", action)
