"""The hardware layer: what makes an error, what has been cleared, and what a turn may leave behind."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks import xids
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.plan import Choices
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.report import build_report
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.view import ClusterView
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine import health
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations import OPERATIONS
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from support import builders as b
from support.diagnosis_cases import SXM, UNBOUND, UNLOADED, first_gpu, kernel_says, look, on_host, sick, xid
from support.guards import with_guards

RELOAD = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module"
ASKS = "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"
RECOVERED = first_gpu(health={"recovery_action": "None"}, others={"recovery_action": "None"})


def sxid(code, severity):
    return f"nvidia-nvswitch0: SXid (PCI:0000:c5:00.0): {code}, {severity}, Link 3\n"


def verdicts(**facts):
    return [(found.id, found.severity) for found in on_host(**facts)]


@pytest.mark.parametrize(
    ("log", "now", "found"),
    [
        (xid(13) + xid(31) + xid(43) + xid(45) + xid(94), {}, None),
        (xid(145, "RLW_REMAP Nonfatal XC0") + xid(45, "caused by previous Xid 145"), {}, None),
        (xid(45, "caused by previous Xid 145"), {}, ("gpu-xid", "error")),
        (xid(149, "NETIR Fatal XC0"), {}, ("gpu-xid", "error")),
        (xid(119) + RELOAD, {}, None),
        (RELOAD + "\n" + xid(119), {}, ("gpu-xid", "error")),
        (xid(119), RECOVERED, None),
        (xid(64), RECOVERED, ("gpu-xid", "error")),
        (xid(48), sick(ecc_uncorrectable=0, ecc_uncorrectable_ever=1), None),
        (xid(48), sick(ecc_uncorrectable=0, ecc_uncorrectable_ever=0), ("gpu-xid", "error")),
        (xid(63), sick(remap_pending=False), None),
        (xid(63), {}, ("gpu-xid", "error")),
        (xid(79, "GPU has fallen off the bus."), {}, ("gpu-lost", "error")),
        (xid(79, "GPU has fallen off the bus.") + RELOAD, {}, None),
        (xid(154, ASKS), {}, ("gpu-recovery-needed", "error")),
        (xid(154, ASKS), RECOVERED, None),
        (xid(74, "NVLink: fatal error detected on link 3(0x800000, 0x0, 0x0)"), {}, None),
        (xid(74, "NVLink: fatal error detected on link 3(0x10, 0x0, 0x0)"), {}, ("gpu-xid", "error")),
        (xid(74, "NVLink: fatal error detected on link 3(0x1, 0x0, 0x4)"), {}, ("gpu-xid", "error")),
        (xid(74, "on link 3(0x10, 0x0)") + xid(74, "on link 3(0x1, 0x0)"), {}, ("gpu-xid", "error")),
        (xid(119), first_gpu(driver="vfio-pci"), None),
        (xid(109), {}, ("gpu-xid", "warning")),
        (sxid(20034, "Fatal"), {}, ("gpu-xid", "error")),
        (sxid(99999, "Fatal"), {}, ("gpu-xid", "error")),
        (sxid(20034, "Fatal"), RECOVERED, None),
        (sxid(11012, "Non-fatal") + sxid(11001, "Non-fatal"), {}, None),
        (sxid(99999, "Non-fatal"), {}, ("gpu-xid", "warning")),
    ],
)
def test_only_an_event_that_asks_for_action_and_that_nothing_has_cleared_is_an_error(log, now, found):
    assert verdicts(**kernel_says(log), **now) == ([found] if found else [])


def test_every_code_of_the_table_is_reported():
    assert [code for code in xids.CODES if xids.judge(code) != xids.CODES[code]] == []


def test_an_unknown_code_is_quoted_and_not_explained():
    (finding,) = on_host(**kernel_says(xid(431, "new words") * 2))
    assert (finding.severity, finding.summary) == ("warning", "0000:01:00.0: Xid 431, a code that we don't know.")
    assert finding.evidence[1].endswith("431, new words (2 times)")


@pytest.mark.parametrize(
    ("facts", "found"),
    [
        (sick(retired_pages=59), None),
        (sick(retired_pages=60), ("gpu-memory-failed", "error")),
        (sick(sram_threshold_exceeded=True), ("gpu-memory-failed", "error")),
        (sick(retirement_pending=True), ("gpu-memory-errors", "error")),
        (sick(slowdown=["HW Slowdown"]), ("gpu-slowed-down", "warning")),
        (sick(fabric_state="Completed", fabric_status="Insufficient Resources"), ("fabric-not-ready", "error")),
        (sick(fabric_faults=["Bandwidth: Degraded"]), ("fabric-not-ready", "warning")),
        (sick(fabric_state="Not Supported"), None),
        (
            {**SXM, **sick(fabric_state="In Progress"), "fabric_manager__state": "failed"},
            ("fabric-manager-stopped", "error"),
        ),
        (first_gpu(responds=False), ("gpu-lost", "error")),
        (first_gpu(health={"nvlinks_up": 4}, others={"nvlinks_up": 6}), ("nvlink-down", "warning")),
        ({**SXM, **first_gpu(health={"nvlinks_up": 17}, others={"nvlinks_up": 18})}, ("nvlink-down", "error")),
        ({**SXM, **first_gpu(health={"nvlinks_up": 8}, others={"nvlinks_up": 8})}, None),
        (first_gpu(driver="vfio-pci", health=None, responds=False), None),
        (UNBOUND, ("gpu-not-initialised", "warning")),
        ({**first_gpu(health=None), **kernel_says("NVRM: RmInitAdapter failed!")}, ("gpu-not-initialised", "error")),
        (
            {**UNBOUND, **UNLOADED, **kernel_says("NVRM: BAR0 is 0M @ 0x0 (PCI:0000:01:00.0)")},
            ("gpu-no-address-space", "error"),
        ),
        (
            {
                **first_gpu(health=None),
                **kernel_says("NVRM: GPU 0000:01:00.0 requires use of the NVIDIA open kernel modules"),
            },
            ("gpu-module-type", "error"),
        ),
    ],
)
def test_what_the_gpus_say(facts, found):
    assert verdicts(**facts) == ([found] if found else [])


def test_a_finding_and_the_report_name_the_gpu():
    host, identity = b.host(**sick(ecc_uncorrectable=2)), "0000:01:00.0 NVIDIA H100, GPU-0, serial 165000"
    (finding,) = look(host)
    (row,) = build_report(ClusterView(b.NOW, (host,)), [finding]).nodes
    assert (finding.evidence[0], row.details["GPUs"][0]) == (identity, identity)
    assert (row.layers["hardware"], row.layers["driver"]) == ("error", "ok")


def test_health_that_was_not_read_is_not_ok():
    report = build_report(ClusterView(b.NOW, (b.host(gpus=[b.gpu(health=None)]),)), [])
    assert report.nodes[0].layers["hardware"] == "unknown"
    assert "The health of some GPUs on gpu-1." in report.unseen


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_plan_refuses_dra_and_names_sick_hardware_that_it_reads(operation):
    plans = [b.node_plan(b.host(**sick(remap_pending=True)))]
    found = {(f.id, f.severity) for f in with_guards(operation, plans, b.cluster(dra_devices={b.NODE: 4}))}
    named = {("hardware-already-faulty", "warning")} if OPERATIONS[operation].ON_HOSTS else set()
    assert found == {("node-uses-dra", "error"), *named}


def turn_of(host, earlier=None):
    return Turn("patch", False, 0, True, health.with_known_faults({"action": "patch"}, host, earlier))


def prove(turn, *readings, resets_gpus=False, waive=(), seconds=0):
    tools = SimpleNamespace(
        settings=SimpleNamespace(choices=Choices(waive=waive)), timeouts=SimpleNamespace(resource_timeout=seconds)
    )
    work = SimpleNamespace(name=b.NODE, plan=b.node_plan(), resets_gpus=resets_gpus)
    left = [b.host(**facts).facts for facts in readings]
    health.prove_hardware(tools, work, turn, lambda: left.pop(0))
    return len(readings) - len(left)


def test_an_old_fault_passes_the_proof_unless_the_turn_was_to_cure_it():
    turn = turn_of(b.host(**sick(ecc_uncorrectable=1)))
    assert prove(turn, sick(ecc_uncorrectable=3)) == 1
    with pytest.raises(ClusterError, match="uncorrectable ECC"):
        prove(turn, sick(ecc_uncorrectable=3), resets_gpus=True)


HUNG = {"gpus": [b.gpu(health=None)], "smi__status": "timeout"}


@pytest.mark.parametrize(
    "after", [sick(remap_failed=True), kernel_says(xid(119)), {"unread": {"health": "It hung"}}, HUNG]
)
def test_a_new_fault_fails_the_proof_also_in_the_run_that_continues(after):
    again = turn_of(b.host(**after), turn_of(b.host()))
    assert (again.work, list(health.check_before(b.host(**after), again))) == ({"action": "patch"}, [])
    with pytest.raises(ClusterError, match="hardware fault after its turn"):
        prove(again, after)
    assert prove(again, after, waive=("hardware-fault-after-turn",)) == 0


def test_a_turn_that_changed_nothing_yet_takes_the_faults_anew():
    untouched = replace(turn_of(b.host(**sick(remap_pending=True))), touched=False)
    assert health.known_faults(b.host(), turn_of(b.host(), untouched)) == []


def test_the_fabric_gets_time_to_come_up(monkeypatch):
    monkeypatch.setattr(health.time, "sleep", lambda _seconds: None)
    waiting = sick(fabric_state="In Progress")
    assert prove(turn_of(b.host()), waiting, waiting, {}, seconds=60) == 3
    with pytest.raises(ClusterError, match="In Progress"):
        prove(turn_of(b.host()), waiting)


def test_links_that_the_module_has_switched_off_are_no_fault():
    no_links = {**SXM, **first_gpu(health={"nvlinks_up": 0}, others={"nvlinks_up": 0})}
    assert (verdicts(**no_links), verdicts(**no_links, nvlink_disabled=True)) == ([("nvlink-down", "error")], [])
