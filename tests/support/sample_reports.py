"""Reports with made-up data, for the tests and for the picture in the docs."""

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.finding import Finding
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports import NodeRow, Report

START = 1_790_000_000
EIGHT = {"nvidia.com/gpu": 8}
HEALTHY = dict.fromkeys(("driver", "runtime", "plugin"), "ok")


def mismatch(node):
    return Finding(
        "driver-version-mismatch",
        "error",
        node,
        "The loaded module is 570.86.15, but the library is 570.124.06.",
        (
            "loaded 570.86.15, on disk 570.124.06, library 570.124.06",
            "unattended-upgrade moved libnvidia-compute-570 on 2026-09-21 06:12",
            "the device plugin has restarted 41 times",
        ),
        f"A reboot cures it: ansible-playbook gpuops.nvidia.repair --limit {node} -e gpu_confirm=true",
    )


def uncovered(node):
    summary = "unattended-upgrades may move 12 driver packages."
    return Finding("unattended-upgrades-uncovered", "warning", node, summary, ("nvidia-driver-570",), "make prepare")


def diagnose(count):
    """Of every 50 nodes, the 3rd is broken, and the 5th and 6th have a warning."""
    rows, findings = [], []
    for number in range(1, count + 1):
        node, layers, resources = f"gpu-{number:02}", HEALTHY, EIGHT
        if number % 50 == 3:
            layers, resources = {**HEALTHY, "driver": "error", "plugin": "unknown"}, {}
            findings.append(mismatch(node))
        elif number % 50 in (5, 6):
            layers = {**HEALTHY, "driver": "warning"}
            findings.append(uncovered(node))
        rows.append(NodeRow(node, layers=layers, resources_before=resources, driver_before="570.86.15"))
    return Report("diagnose", findings, rows, {}, [])


def migrate(count):
    """One node after the other. The last one fails after its hand-over."""
    rows = []
    for index in range(count):
        offsets = {"cordoned": 0, "drained": 40, "cleaned": 220, "handed-over": 230, "in-service": 420}
        timeline = {event: START + 450 * index + offset for event, offset in offsets.items()}
        outcome = {"status": "done", "resources_after": EIGHT, "driver_after": "580.105.08", "seconds_out": 420}
        if index == count - 1:
            del timeline["in-service"]
            outcome = {"status": "failed", "reason": "The driver pod can't pull its image.", "resources_after": {}}
        before = {"resources_before": EIGHT, "driver_before": "570.86.15"}
        rows.append(NodeRow(f"gpu-{index + 1:02}", timeline=timeline, snapshot=True, **before, **outcome))
    return Report("migrate", [], rows, {"total_gpu_count": 8 * count}, [])


def plan():
    diff = '@@ -3 +3 @@\n-default_runtime_name = "nvidia"\n+default_runtime_name = "runc"\n'
    details = {
        "packages": ["nvidia-driver-570", "libnvidia-compute-570", "nvidia-container-toolkit"],
        "config_changes": [{"path": "/etc/containerd/config.toml", "diff": diff}],
        "evictions": ["training/worker-0"],
    }
    rows = [
        NodeRow("gpu-01", "migrate", "", EIGHT, None, "570.86.15", "580.105.08", details=details),
        NodeRow("gpu-02", "skip", "It has no host driver.", EIGHT),
    ]
    refusal = Finding("budget", "error", None, "A disruption budget allows nothing.", ("training/all",), "Relax it.")
    cluster = {
        "chart_version": "v26.3.3",
        "values": {"driver": {"version": "580.105.08"}},
        "order": ["gpu-01"],
        "lowest_gpu_count": 8,
        "total_gpu_count": 16,
    }
    return Report("plan", [refusal], rows, cluster, ["gpu-03 is unreachable."])
