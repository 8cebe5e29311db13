"""The text that a playbook ends with."""

from dataclasses import replace

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.finding import Finding
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports import NodeRow, Origin, Report, terminal_text
from support import sample_reports
from support.sample_reports import mismatch, uncovered


def test_a_migration_ends_with_its_table_and_the_kernel_pause():
    assert terminal_text(sample_reports.migrate(2)).splitlines() == [
        "migrate: 2 nodes, 1 done, 1 failed",
        "",
        "NODE    STATUS  RESOURCES BEFORE  RESOURCES AFTER  DRIVER BEFORE  DRIVER AFTER  OUT OF SERVICE  REASON",
        "gpu-01  done    gpu=8             gpu=8            570.86.15      580.105.08    7m              -",
        "gpu-02  failed  gpu=8             none             570.86.15      -             -               "
        "The driver pod can't pull its image.",
        "",
        "Unattended kernel upgrades are paused on gpu-01, gpu-02, as far as the saved driver may not fit them, "
        "until the rollback snapshot there is discarded.",
    ]


def test_only_columns_with_data_show():
    row = NodeRow("gpu-1", group="l40s", driver_after="570.1", driver_wanted="580.1", upgrade_state="upgrade-required")
    assert terminal_text(Report("upgrade_driver", nodes=[row])).splitlines()[2:] == [
        "NODE   GROUP  DRIVER VERSION  DRIVER WANTED  UPGRADE STATE",
        "gpu-1  l40s   570.1           580.1          upgrade-required",
    ]


def test_a_plan_says_what_the_cluster_keeps_and_what_was_not_seen():
    text = terminal_text(sample_reports.plan())
    assert "GPUs in service: at least 8 of 16" in text
    assert "PACKAGES  CONFIG CHANGES  EVICTIONS" in text
    assert "ERROR budget on the cluster" in text
    assert "Not seen: gpu-03 is unreachable." in text
    assert "paused" not in text


def test_errors_come_first_and_the_same_finding_shows_once():
    text = terminal_text(Report("diagnose", [uncovered("gpu-1"), mismatch("gpu-10"), mismatch("gpu-2")]))
    assert text.index("ERROR driver-version-mismatch on gpu-2, gpu-10\n") < text.index("WARNING")
    assert text.count("restarted 41 times") == text.count("Fix: A reboot cures it") == 1


def test_findings_with_another_fix_or_another_object_stay_apart():
    budgets = [Finding("budget", "error", None, "Allows nothing.", (name,), "Relax it.") for name in ("a/one", "a/two")]
    text = terminal_text(Report("plan", [mismatch("gpu-1"), replace(mismatch("gpu-2"), fix="Rebuild it."), *budgets]))
    assert all(part in text for part in ("A reboot cures it", "Rebuild it.", "a/one", "a/two"))


def test_text_from_a_host_cannot_drive_the_terminal():
    noisy = "\x1b[2Jone\x07\r\x9b\u202e two\nERROR forged"
    text = terminal_text(
        Report("diagnose", [Finding("x", "info", "a", noisy, (noisy,), "")], [NodeRow("a", "", noisy)])
    )
    assert all(line.isprintable() and not line.startswith("ERROR") for line in text.split("\n"))
    assert "one two" in text


def test_a_large_cluster_gives_a_short_text_with_the_failed_node():
    log = ("x" * 1000, *(f"line {number}" for number in range(30)))
    findings = [Finding("restarts", "warning", f"gpu-{n:02}", f"{n} restarts.", log, "Look.") for n in range(1, 500)]

    text = terminal_text(replace(sample_reports.migrate(500), findings=findings))

    assert len(text.splitlines()) < 150
    assert max(map(len, text.splitlines())) < 620
    assert text.splitlines()[3].startswith("gpu-500  failed")
    assert "... and 460 more nodes (460 done): see migrate.html" in text
    assert "line 29" in text
    assert "also on gpu-06, gpu-07, gpu-08, gpu-09, gpu-10 and 489 more" in text


def test_the_origin_takes_one_line_and_the_schedule_follows_the_order():
    cluster = {"order": ["gpu-1"], "schedule": ["First this.", "Then\nthat."], "pace": "One at a time."}
    origin = Origin("prod", "https://bob:p@ss/w?rd@api.example:6443/k8s?key=1", "ansible-playbook x")
    assert terminal_text(Report("plan", cluster=cluster, origin=origin)).splitlines()[1:] == [
        "Cluster: prod (https://api.example:6443/k8s). Command: ansible-playbook x",
        "Order: gpu-1",
        "First this.",
        "Then that.",
    ]
