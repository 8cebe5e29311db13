"""The metrics and the example alerts, judged by promtool."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.metrics import diagnosis_metrics
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.finding import Finding
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports import NodeRow, Origin, Report, write_metrics
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.status.metrics import status_metrics
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.status.reading import Part, Reading
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.status.report import status_report
from support import builders as b
from support.playbooks import ROOT
from support.promtool import promtool, samples

RULES, CASES = ROOT / "docs/examples/alerts.yml", Path(__file__).with_name("alerts_test.yml")
SENTENCE = "Words from a log"


@pytest.fixture
def written(tmp_path):
    def write(report, metrics, context="a"):
        report = replace(report, origin=Origin(context, "https://a.example:6443", SENTENCE))
        before = os.umask(0o077)
        try:
            return samples(Path(write_metrics(report, tmp_path, metrics(report.document()))))
        finally:
            os.umask(before)

    return write


def status(**changes):
    return status_report(Reading({"gpu-1": b.node("gpu-1")}, **changes), 0, (), (), lambda _step: SENTENCE)


def diagnosis():
    finding = Finding("driver-version-mismatch", "error", "gpu-2", SENTENCE, (SENTENCE,), SENTENCE)
    rows = [NodeRow("gpu-1", "warning"), NodeRow("gpu-2", "error", SENTENCE, layers={"driver": "error"})]
    return Report("diagnose", [finding, replace(finding, summary="Another")], rows, unseen=[SENTENCE])


def test_every_alert_fires_and_has_a_near_miss():
    promtool("test", "rules", CASES)
    alerts = {rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == alerts


def test_the_alerts_rest_on_metrics_that_are_written(written):
    series = {
        **written(status(turns={"gpu-1": Turn("migrate", False, 5)}), status_metrics),
        **written(diagnosis(), diagnosis_metrics),
    }
    assert set(re.findall(r"gpuops_\w+", RULES.read_text())) <= {name.partition("{")[0] for name in series}
    assert series['gpuops_turn_start_timestamp_seconds{cluster="a",node="gpu-1",operation="migrate"}'] == 5
    assert not any(SENTENCE in name for name in series)


def test_a_diagnosis_counts_its_findings_and_names_the_broken_node(written):
    series = written(diagnosis(), diagnosis_metrics)
    labels = 'cluster="a",report="diagnose",node="gpu-2",id="driver-version-mismatch",severity="error"'
    assert series[f"gpuops_findings{{{labels}}}"] == 2
    assert [series[f'gpuops_node_broken{{cluster="a",node="gpu-{number}"}}'] for number in (1, 2)] == [0, 1]
    assert series['gpuops_node_layer_info{cluster="a",node="gpu-2",layer="driver",state="error"}'] == 1


@pytest.mark.parametrize(("context", "label"), [('a"b\\c\nd', r"a\"b\\c\nd"), ("", "a.example:6443")])
def test_the_clusters_name_is_escaped_and_falls_back_to_the_server(written, context, label):
    assert written(status(), status_metrics, context)[f'gpuops_cluster_readable{{cluster="{label}"}}'] == 1


def test_what_was_not_read_has_no_sample(written):
    names = {"gpuops_run_at_work", "gpuops_migration_open", "gpuops_plugin_change_open"}
    whole, blind = (written(status(unseen=unseen), status_metrics) for unseen in ((), tuple(Part)))
    assert {name.partition("{")[0] for name in whole} - {name.partition("{")[0] for name in blind} == names
    assert blind['gpuops_report_unseen{cluster="a",report="status"}'] == len(Part)
