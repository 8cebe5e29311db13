"""What `verify` and the end of a run may call true."""

import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import yaml

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks import user_checks
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine import verification
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.gates import run_checks
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.rows import not_done
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate import decisions
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.probes import Probe
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports import NodeRow
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import labels as label
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.record import NodeRecord, encode
from support import builders as b
from support.diagnosis_cases import UPGRADED

FULL = b.cluster(pods=[b.workload("train", gpus=b.GPUS)])
AKASH = yaml.safe_load((Path(__file__).parents[3] / "docs/examples/akash-provider.yml").read_text())["gpu_checks"][1]


def verify(host=None, cluster=None, pod_starts=True):
    starts = mock.Mock(side_effect=None if pod_starts else ClusterError("gpu-1 can't set up our pod."))
    with mock.patch.multiple(verification, run_workload=lambda *_: "", pull_images=starts):
        (row,), findings = verification.verify_serving(
            None, cluster or b.cluster(), [host or b.host()], Probe("", ""), True
        )
    assert len(findings) == (row.status == "failed")
    return row.status


def test_a_full_node_is_busy_only_if_nothing_speaks_against_it():
    assert (verify(), verify(cluster=FULL)) == ("verified", "busy")
    assert verify(b.host(**UPGRADED), FULL) == "failed"
    assert verify(b.host(error="No route to host"), FULL) == "failed"
    assert verify(cluster=FULL, pod_starts=False) == "failed"


def test_a_cordoned_node_is_not_verified():
    assert verify(cluster=b.cluster(b.node(cordoned=True))) == "failed"


@pytest.mark.parametrize(
    ("offered", "recorded", "status"),
    [
        (8, None, "verified"),
        (16, None, "failed"),
        (2, None, "failed"),
        (16, 16, "failed"),
        (8, 10, "failed"),
        (6, 6, "verified"),
    ],
)
def test_the_count_follows_from_the_gpus_and_the_config(offered, recorded, status):
    config = json.dumps({"sharing": {"timeSlicing": {"resources": [{"name": b.GPU, "replicas": 2}]}}})
    record = {label.RECORD: encode(NodeRecord({b.GPU: recorded}))} if recorded else {}
    node = b.operator_node(offers={b.GPU: offered}, annotations=record)
    policy = b.policy(devicePlugin__config={"name": "sliced", "default": "a"})
    assert (
        verify(b.operator_host(), b.operator_cluster(node, policy=policy, plugin_configs={"": {"a": config}})) == status
    )


class OnePod:
    def __init__(self, lines):
        self._lines = lines

    def path_of(self, _body):
        return ""

    def items(self, *_, **_query):
        return [{"metadata": {"name": "a", "namespace": "a"}, "spec": {"containers": [{"name": "a"}]}}]

    def text(self, _path, **query):
        return "\n".join(self._lines[-query["tailLines"] :])[: query["limitBytes"]]


def inventory(gpus):
    return f'INF cluster resources dump={{"total_allocatable":{{"cpu":64000,"gpu":{gpus},"memory":1}}}}'


@pytest.mark.parametrize(
    ("check", "lines", "holds"),
    [
        (AKASH, [inventory(8), "INF bid", inventory(0)], False),
        (AKASH, [inventory(8), 'dump={"total_allocatable":{"cpu":1}}'], False),
        (AKASH, [inventory(0), inventory(8), "INF bid"], True),
        (AKASH, [inventory(8), *["x" * 500] * 9000, inventory(0)], False),
        ({"log_pattern": "GPUs: [1-9]"}, ["GPUs: 4", "GPUs: 0"], False),
        ({"log_pattern": r"GPU \d+ ready"}, ["GPU 1 ready", "GPU 1 is warm"], True),
        ({"log_pattern": "Server started"}, ["Server started", "GET /"], True),
    ],
)
def test_the_newest_word_of_a_log_decides(check, lines, holds):
    verdict = run_checks(OnePod(lines), [check], patient=False)
    assert (verdict.passed, bool(verdict.findings)) == ([user_checks.UserCheck.parse(check)] * holds, not holds)


@pytest.mark.parametrize(
    ("status", "left_out", "fails"), [("migrated", (), 0), ("held", (), 1), ("waiting", [b.NODE], 0)]
)
def test_a_node_ends_as_asked_or_was_left_out_or_fails_the_run(status, left_out, fails):
    assert len(not_done([b.node_plan()], [NodeRow(b.NODE, status)], left_out, [])) == fails


@pytest.mark.parametrize(
    ("host", "cluster", "gets_driver", "fails"),
    [
        (b.operator_host(), b.operator_cluster(), False, False),
        (b.operator_host(), b.operator_cluster(b.operator_node(labels={label.PHASE: "done"}, offers={})), True, True),
        (b.clean_host(), b.cluster(b.node(offers={})), False, True),
        (b.clean_host(), b.cluster(b.node(offers={})), True, False),
    ],
)
def test_a_node_that_a_migration_skips_must_serve(host, cluster, gets_driver, fails):
    plan = decisions.decide_migration(host, cluster.nodes[b.NODE], cluster)
    assert (plan.action, bool(decisions.judge_skipped(plan, cluster, gets_driver).unmet)) == ("skip", fails)


def test_the_first_node_of_each_runtime_layout_boots_twice():
    hosts = [b.host("gpu-1"), b.host("gpu-2"), b.host("gpu-3", runtime__config_version=3)]
    work, nodes = list(map(b.node_plan, hosts)), [b.node(host.name) for host in hosts]
    assert decisions.first_of_each_layout(work, b.cluster(*nodes)) == {"gpu-1", "gpu-3"}

    record = NodeRecord(runtime_layout=decisions.runtime_layout(hosts[0], nodes[0]))
    for boot, first in (("", {"gpu-2", "gpu-3"}), ("a-boot", {"gpu-3"})):
        canary = b.node(
            labels={label.PHASE: "done"}, annotations={label.RECORD: encode(replace(record, proven_boot=boot))}
        )
        assert decisions.first_of_each_layout(work[1:], b.cluster(canary, *nodes[1:])) == first
