from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.plan import Choices
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.proof import Goal
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.repair import cures
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.repair.work import RepairNode
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import NodeRecord, encode
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from support import builders as b
from support.diagnosis_cases import (
    CRASH,
    EMPTY,
    NEWER,
    SXM,
    UNLOADED,
    UPGRADED,
    blocked,
    kernel_says,
    logged,
    look,
    sick,
    xid,
)
from support.guards import with_guards

TARGET = "580.105.08"
ASKED = {"version": TARGET, "install": [f"nvidia-driver-580={TARGET}-0ubuntu1"]}
SAVED = {"snapshot": {"driver_version": "550.90.07"}, "rehearsal": {"exists": True, "packages": ["nvidia-driver-550"]}}
OLD_FABRIC = {**SXM, "versions__fabric_manager": "570.86.15"}
FORGOTTEN = b.node(allocatable={})
SLICES = {b.GPU: 1, "nvidia.com/mig-3g.40gb": 1}
SLICED = b.cluster(b.node(offers=SLICES))
PROBLEM = {"id": "packages-held", "summary": "On hold.", "evidence": [], "fix": "Release them."}


def cure(host, cluster=None, going_back=False):
    cluster = cluster or b.cluster()
    diagnosis = [found for found in look(host, cluster=cluster) if found.node == host.node]
    return cures.decide(host, cluster.nodes[host.node], cluster, diagnosis, going_back)


def objections(host, cluster=None, going_back=False, **choices):
    cluster = cluster or b.cluster()
    plan = cure(host, cluster, going_back)
    return {f.id for f in with_guards("repair", [plan], cluster, cures.check(plan, cluster), Choices(**choices))}


def enrolled(phase, offers=None, **record):
    return b.node(labels={label.PHASE: phase}, offers=offers, annotations={label.RECORD: encode(NodeRecord(**record))})


def stopped_in(action, version=""):
    work = {"action": action, "version": version, "goal": {"resources": {b.GPU: 16}, "gpus": 0}}
    return b.cluster(replace(EMPTY, cordoned=True), turns={b.NODE: Turn("repair", False, 0, True, work)})


@pytest.mark.parametrize(
    ("facts", "action"),
    [
        ({}, "skip"),
        ({"unattended_upgrades__uncovered": ["nvidia-driver-570"]}, "skip"),
        (UPGRADED, "reboot"),
        ({**UPGRADED, "initramfs__module_version": b.DRIVER}, "rebuild"),
        ({**UPGRADED, "kernel__next_has_module": False}, "rebuild"),
        ({"kernel__next_has_module": False}, "rebuild"),
        (UNLOADED, "rebuild"),
        ({"rehearsal": ASKED}, "change-version"),
        ({**UPGRADED, "rehearsal": ASKED}, "change-version"),
        ({"rehearsal": {"version": b.DRIVER}}, "skip"),
        ({**UPGRADED, "rehearsal": {"version": NEWER}}, "reboot"),
        ({**OLD_FABRIC, "rehearsal": {"version": b.DRIVER}}, "change-version"),
    ],
)
def test_the_least_cure_is_chosen(facts, action):
    assert cure(b.host(**facts)).action == action
    assert objections(b.host(**facts)) == set()


@pytest.mark.parametrize(
    "facts",
    [
        OLD_FABRIC,
        {**UPGRADED, **SXM},  # Fabric Manager stayed behind, and would not start after the reboot
        {**UPGRADED, "nvswitch": 4},  # it has no Fabric Manager at all
        {"smi__status": "mismatch", "smi__library_version": "535.104"},  # a stray copy of the library
        {"smi__status": "mismatch", "smi__library_version": "535.104", "rehearsal": ASKED},
        {**UNLOADED, "kernel_log": logged("signature-rejected")},
        {
            **UNLOADED,
            "secure_boot": True,
            "dkms": [{"module": "nvidia", "version": b.DRIVER, "kernel": b.KERNEL, "state": "installed"}],
        },
        {**UNLOADED, **blocked("alias nvidia off")},
        {**sick(remap_failed=True), "rehearsal": ASKED},
        {**UPGRADED, **kernel_says(xid(64))},
        sick(ecc_uncorrectable=1, slowdown=["HW Thermal Slowdown"]),
    ],
)
def test_a_node_that_a_reboot_would_not_bring_back_is_left_alone(facts):
    assert (cure(b.host(**facts)).action, objections(b.host(**facts))) == ("skip", {"repair-has-no-cure"})


def test_a_forgotten_plugin_is_restarted_without_a_drain():
    cluster = b.cluster(FORGOTTEN, pods=[b.pod("bare")])
    plan = cure(b.host(), cluster)
    assert (plan.action, plan.evictions, objections(b.host(), cluster)) == ("restart-plugin", (), set())


def test_a_restart_does_not_bring_back_gpus_that_failed():
    assert cure(b.host(**kernel_says(xid(999))), b.cluster(FORGOTTEN)).action == "skip"


@pytest.mark.parametrize(("code", "action"), [("31", "restart-plugin"), ("48", "reboot")])
def test_a_programs_own_xid_does_not_block_the_restart(code, action):
    assert cure(b.host(**kernel_says(xid(code))), b.cluster(FORGOTTEN)).action == action


@pytest.mark.parametrize(
    "facts",
    [sick(remap_pending=True), sick(recovery_action="Reboot"), kernel_says(xid(119)), {"smi__status": "gpu-lost"}],
)
def test_hardware_that_a_reboot_cures_gets_one_and_must_be_cured_by_it(facts):
    host, short = b.host(**facts), b.cluster(b.node(offers={b.GPU: 3}))
    assert (cure(host).action, RepairNode(cure(host)).resets_gpus) == ("reboot", True)
    assert objections(host) == objections(host, short) == {"hardware-already-faulty"}
    assert cure(host, short).goal == Goal(gpus=b.GPUS)
    (left,) = cure(b.operator_host(**facts), b.operator_cluster()).unmet
    assert "gpu_patch_scope=reboot" in left.fix


def test_a_gpu_that_must_be_replaced_comes_with_what_its_vendor_asks_for():
    (left,) = cure(b.host(**sick(remap_failed=True, remapped_rows=9), **kernel_says(xid(94)))).unmet
    for part in ("0000:01:00.0", "GPU-0", "serial 165000", "692-1", "96.00.01", b.DRIVER, "rows: 9", "): 94,"):
        assert part in "\n".join(left.evidence)
    assert "nvidia-bug-report.sh" in left.fix


def test_a_mig_layout_is_kept_through_the_reboot_and_a_stopped_run():
    host = b.host(gpus=[b.gpu(0, mig_mode="enabled", mig_devices=["3g.40gb"]), b.gpu(1)], rehearsal=ASKED)
    assert (cure(host, SLICED).mig_layout, objections(host, SLICED)) == ([["3g.40gb"], []], set())

    stopped = stopped_in("reboot")
    stopped.turns[b.NODE].work["mig_layout"] = [["3g.40gb"], []]
    assert cure(b.host(), stopped).mig_layout == [["3g.40gb"], []]

    managed = b.cluster(b.node(labels={label.MIG_STATE: "success"}, offers=SLICES))
    assert (cure(host, managed).mig_layout, objections(b.host(**UPGRADED, gpus=[b.gpu(0)]), managed)) == ([], set())


def test_a_gpu_that_is_left_out_on_purpose_is_no_fault():
    host, cluster = b.host(expected_resources={b.GPU: 3}, rehearsal=ASKED), b.cluster(b.node(offers={b.GPU: 3}))
    assert (look(host, cluster=cluster), cure(host, cluster).goal) == ([], Goal({b.GPU: 3}))
    assert objections(host, cluster) == set()


def test_a_node_of_the_operator_gets_no_version():
    assert cure(b.operator_host(rehearsal=ASKED), b.operator_cluster()).action == "skip"


@pytest.mark.parametrize(
    ("node", "stated", "goal"),
    [
        (b.node(offers={b.GPU: 16}, allocatable={}), None, Goal({b.GPU: 16})),
        (enrolled(label.Phase.PENDING, {}, resources={b.GPU: 8}), None, Goal({b.GPU: 8})),
        (EMPTY, None, Goal(gpus=4)),
        (b.node(offers={b.GPU: 3}), None, Goal(gpus=4)),
        (FORGOTTEN, {b.GPU: 2}, Goal({b.GPU: 2})),
    ],
)
def test_what_a_broken_node_must_offer(node, stated, goal):
    cluster = b.cluster(node, plugin_pods=[b.plugin_pod(containers=[CRASH])])
    assert cure(b.host(expected_resources=stated, **UPGRADED), cluster).goal == goal


def test_without_a_plugin_only_the_host_is_proven():
    plan = cure(b.host(**UPGRADED), b.cluster(EMPTY, plugin_pods=[], daemonsets=()))
    assert (plan.action, bool(plan.goal)) == ("reboot", False)


@given(st.integers(1, 8), st.integers(0, 32), st.integers(0, 32))
def test_the_pci_count_is_met_only_by_enough_healthy_gpus(gpus, capacity, allocatable):
    node = b.node(offers={b.GPU: capacity}, allocatable={b.GPU: allocatable})
    assert (Goal(gpus=gpus).complaint(node) == "") == (capacity == allocatable >= gpus)


@pytest.mark.parametrize(
    ("facts", "cluster", "refusal"),
    [
        ({**UPGRADED, "gpu_processes": [{"name": "python", "pid": 7}]}, None, "host-gpu-processes"),
        ({**UPGRADED, "dpkg_interrupted": True}, None, "dpkg-broken"),
        (UPGRADED, b.cluster(pods=[b.pod("bare")]), "bare-pods"),
        ({**UPGRADED, "gpus": [b.gpu(0), b.gpu(1)]}, SLICED, "mig-layout-would-be-lost"),
        ({"rehearsal": ASKED}, b.cluster(plugin_pods=[], daemonsets=()), "plugin-unknown"),
        ({"rehearsal": ASKED}, b.cluster(b.node(offers={b.GPU: 3})), "unhealthy-baseline"),
        ({**UPGRADED, "boot_id": "another"}, None, "host-is-not-its-node"),
        ({"rehearsal": {**ASKED, "problems": [PROBLEM]}}, None, "packages-held"),
        ({"rehearsal": {**ASKED, "version": "470.57.02"}}, None, "gpu-too-new"),
        ({"rehearsal": ASKED}, b.cluster(enrolled(label.Phase.DONE)), "snapshot-belongs-to-migration"),
        (UPGRADED, b.cluster(turns={b.NODE: Turn("migrate", False, 0)}), "node-in-other-turn"),
    ],
)
def test_refusals(facts, cluster, refusal):
    assert refusal in objections(b.host(**facts), cluster)


def test_a_node_that_waits_for_its_migration_can_change_its_version():
    assert not objections(b.host(rehearsal=ASKED), b.cluster(enrolled(label.Phase.PENDING)))


def test_a_discarded_way_back_frees_the_snapshot():
    assert objections(b.host(rehearsal=ASKED), b.cluster(enrolled(label.Phase.DONE, way_back=False))) == set()


def test_a_node_that_is_out_elsewhere_keeps_others_from_starting():
    cluster = b.cluster(b.node(), b.node("gpu-2"), turns={"gpu-2": Turn("migrate", False, 0)})
    assert objections(b.host(**UPGRADED), cluster) == {"node-in-flight"}
    assert objections(b.host(**UPGRADED), cluster, skip_nodes=("gpu-2",)) == set()


@pytest.mark.parametrize(("begun", "going_back"), [("go-back", False), ("change-version", True)])
def test_a_way_back_whose_snapshot_is_lost_ends_with_a_proof(begun, going_back):
    assert cure(b.host(), stopped_in(begun), going_back).action == "prove"
    assert cure(b.host(**SAVED), stopped_in(begun), going_back).action == "go-back"


def test_a_change_of_version_saves_first_even_on_a_node_that_is_out():
    host = b.host(rehearsal=ASKED)
    assert RepairNode(cure(host, stopped_in("reboot"))).tasks.serving == "repair_fetch"
    assert RepairNode(cure(host, stopped_in("change-version", TARGET))).tasks.serving == ""


def test_a_migration_refuses_a_node_in_repair():
    found = with_guards("migrate", [b.node_plan()], stopped_in("reboot"))
    assert [finding.id for finding in found] == ["node-in-other-turn"]


@pytest.mark.parametrize(
    ("begun", "facts", "going_back", "expected"),
    [
        ("reboot", UPGRADED, False, ("reboot", False)),
        ("reboot", {}, False, ("rebuild", True)),
        ("rebuild", {"rehearsal": ASKED}, False, ("change-version", False)),
        ("change-version", {"rehearsal": {"problems": [PROBLEM]}}, False, ("change-version", True)),
        ("change-version", SAVED, True, ("go-back", False)),
        ("go-back", {**SAVED, "rehearsal": ASKED}, False, ("go-back", True)),
    ],
)
def test_a_stopped_turn_is_finished_against_its_first_goal(begun, facts, going_back, expected):
    host, cluster = b.host(**facts), stopped_in(begun, TARGET)
    plan = cure(host, cluster, going_back)
    assert ((plan.action, plan.resumed), plan.goal) == (expected, Goal({b.GPU: 16}))
    assert objections(host, cluster, going_back) == set()


def test_a_healthy_node_that_was_only_cordoned_is_released():
    assert cure(b.host(), b.cluster(turns={b.NODE: Turn("repair", False, 0)})).action == "release"


def test_going_back_takes_only_a_snapshot_of_its_own():
    assert cure(b.host(**SAVED), going_back=True).action == "go-back"
    assert cure(b.host(**UPGRADED), going_back=True).action == "skip"
    assert cure(b.host(**SAVED), b.cluster(enrolled(label.Phase.DONE)), going_back=True).action == "skip"


@pytest.mark.parametrize(
    ("host", "going_back", "error"),
    [
        (b.host(smi__status="inforom-corrupt"), False, "repair-has-no-cure"),
        (b.host(rehearsal={"exists": False}), True, "snapshot-missing"),
        (b.operator_host(rehearsal=ASKED), False, "node-not-done"),
    ],
)
def test_a_node_that_will_not_end_as_asked_is_an_error(host, going_back, error):
    cluster = b.cluster() if host.has_host_driver else b.operator_cluster()
    assert [(found.id, found.severity) for found in cure(host, cluster, going_back).unmet] == [(error, "error")]


def test_only_its_own_variable_moves_a_hosts_driver():
    defaults = yaml.safe_load((Path(__file__).parents[3] / "roles/gpu/defaults/main.yml").read_text())
    assert defaults["gpu_host_driver_version"] == ""
