"""What `status` makes of a reading. The phases of a migration are tested on a simulated cluster."""

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports import terminal_text
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.holds import HOLD
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.lease import Holder
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.plugin_change import PluginChange
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import ClusterRecord, NodeRecord, encode
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.status.reading import Part, Reading
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.status.report import status_report
from support import builders as b

OPEN, FINISHED = (ClusterRecord("operator", "operator", finished=finished) for finished in (False, True))
LABELLED = {label.DRIVER_VERSION: "550.1.2"}


def enrolled(phase, name="gpu-1", **record):
    return b.node(name, {label.PHASE: phase}, annotations={label.RECORD: encode(NodeRecord(**record))})


def report(*nodes, set_aside=(), pod=None, **changes):
    reading = Reading({node.name: node for node in nodes}, {pod.node: [pod]} if pod else {}, **changes)
    return status_report(reading, 90, set_aside, (), lambda step: step.playbook)


def driver_pod(tag="580.126.20-ubuntu24.04", **changes):
    containers = [b.container("nvidia-driver-ctr", image=f"nvcr.io/nvidia/driver:{tag}", **changes)]
    return b.operand_pod("driver", "gpu-1", containers=containers)


def turn(operation):
    return {"gpu-1": Turn(operation, False, 0)}


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (report(b.node(labels=LABELLED)), ("serving", "host", "550.1.2")),
        (report(b.node(labels=LABELLED), unseen=(Part.DRIVER_PODS,)), ("serving", None, "550.1.2")),
        (report(b.node(labels=LABELLED), pod=driver_pod()), ("serving", "operator", "580.126.20")),
        (report(b.node(labels=LABELLED), pod=driver_pod("550-6.8.0-ubuntu24.04")), ("serving", "operator", "550.1.2")),
        (report(b.node(labels=LABELLED), pod=driver_pod(waiting="CrashLoopBackOff")), ("degraded", "operator", None)),
        (report(b.node(allocatable={b.GPU: 1})), ("degraded", "host", None)),
        (report(b.node(offers={})), ("no-gpus", None, None)),
        (report(b.node(ready=False)), ("not-ready", "host", None)),
        (report(b.node(cordoned=True)), ("cordoned", "host", None)),
        (report(b.node(labels={label.UPGRADE_STATE: "pod-restart-required"})), ("upgrading", "operator", None)),
        (report(enrolled("cleaned", driver_owner="host", driver_before="570.1")), ("out", "host", "570.1")),
    ],
)
def test_a_nodes_standing_and_driver(found, expected):
    (row,) = found.nodes
    assert (row.status, row.driver_owner, row.driver_after) == expected
    assert row.in_service == (row.status == "serving")


def test_there_is_no_way_back_without_the_clusters_record():
    cases = ({"migration": FINISHED}, {}, {"unseen": (Part.MIGRATION,)})
    assert [report(enrolled("done"), **case).nodes[0].way_back for case in cases] == [True, False, True]


@pytest.mark.parametrize(
    ("found", "playbook", "reason"),
    [
        (report(b.node(), turns=turn("repair"), lease=Holder("a", True)), "status", "Wait"),
        (report(b.node(), turns=turn("repair"), lease=Holder("a", False)), "repair", "unfinished on gpu-1"),
        (report(b.node(), turns=turn("repair"), unseen=(Part.LEASE,)), "repair", "Unless a run is at work"),
        (report(b.node(), turns=turn("upgrade_driver")), "install", "operator is unfinished"),
        (report(enrolled("rolling-back"), turns=turn("migrate")), "rollback", "gpu-1"),
        (report(enrolled("drained"), unseen=(Part.TURNS,)), "migrate", "gpu-1"),
        (report(b.node(annotations={HOLD: "{}"})), "install", "yet to reach gpu-1"),
        (report(b.node(), plugin_change=PluginChange("")), "device_plugin", "standalone plugin"),
        (report(b.node(offers={}), enrolled("pending", "gpu-2")), "diagnose", "serve on gpu-1"),
        (report(enrolled("drained"), enrolled("pending", "gpu-2"), set_aside=["gpu-1"]), "migrate", "to do gpu-2"),
        (report(enrolled("pending"), migration=OPEN, set_aside=["gpu-1"]), "diagnose", "stays open"),
        (report(enrolled("done"), migration=OPEN), "migrate", "not been finished"),
        (report(enrolled("done"), migration=FINISHED, unseen=(Part.TURNS,)), "diagnose", "may be open"),
        (report(), "diagnose", "No Node shows a GPU"),
    ],
)
def test_the_next_step(found, playbook, reason):
    assert (found.cluster["next"]["playbook"], reason in found.cluster["next"]["reason"]) == (playbook, True)


def test_what_is_forbidden_is_a_warning_and_never_reads_as_none():
    found = report(b.node(), unseen=(Part.LEASE, Part.TURNS), forbidden=("GET leases: forbidden",))
    assert [(finding.id, finding.severity) for finding in found.findings] == [("cluster-forbidden", "warning")]
    assert not {"lease", "turns"} & set(found.cluster)
    assert "Run: not seen. Open turns: not seen." in terminal_text(found)


def test_a_large_fleet_shows_the_nodes_that_do_not_serve_and_gives_no_all_clear():
    nodes = [b.node(f"gpu-{number}", cordoned=number > 45) for number in range(100)]
    heading, *lines = terminal_text(report(*nodes)).splitlines()
    assert heading == "status: 100 nodes, 54 cordoned, 46 serving"
    assert lines[3].split()[:2] == ["gpu-46", "cordoned"]
