"""Which pods a drain would end for good."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.eviction import DrainPolicy, bare_pods
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.label_selector import parse_selector
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.jobs import Job
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.selectors import selects
from support import builders as b
from support.refusal_cases import plan

DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}
ANY_FAILURE = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0, 42]}}
words = st.from_regex(r"[a-z]([a-z0-9-]{0,5}[a-z0-9])?", fullmatch=True)


def job_pod(name="train", node=b.NODE, **changes):
    return b.pod(name, node, **{"owner_kind": "Job", "owner_name": "train", "runs_once": True, **changes})


def job(status=None, rules=(), **spec):
    return {
        "default/train": Job.parse({"spec": {"podFailurePolicy": {"rules": rules}, **spec}, "status": status or {}})
    }


@pytest.mark.parametrize(
    ("jobs", "lost"),
    [
        (job(), False),
        (job(backoffLimit=0), True),
        (job({"failed": 5, "uncountedTerminatedPods": {"failed": ["a"]}}), True),
        (job(backoffLimit=0, rules=[{"action": "Ignore", **DISRUPTED}]), False),
        (job(rules=[{"action": "FailJob", **DISRUPTED}]), True),
        (job(rules=[ANY_FAILURE, {"action": "Ignore", **DISRUPTED}]), True),
        (job(rules=[{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]), False),
        (job(backoffLimit=2**31 - 1, backoffLimitPerIndex=0), True),
        ({}, True),
    ],
)
def test_a_jobs_pod_is_lost_unless_the_job_will_try_again(jobs, lost):
    assert bool(bare_pods([job_pod()], jobs)) == lost


def test_a_pod_that_runs_once_under_another_controller_is_lost():
    assert bare_pods([job_pod(owner_kind="Workflow"), b.workload("web")], {}) == [job_pod(owner_kind="Workflow")]


def test_a_job_must_outlive_the_drains_of_all_its_nodes():
    pods = [job_pod("a"), job_pod("b", "gpu-2")]
    cluster = b.cluster(b.node(), b.node("gpu-2"), pods=pods, jobs=job(backoffLimit=1))
    assert plan(cluster=cluster) == []
    assert [found.id for found in plan(b.host(), b.host("gpu-2"), cluster=cluster)] == ["bare-pods"] * 2


def test_a_pod_that_the_drain_waits_for_needs_no_consent():
    cluster = b.cluster(pods=[job_pod(labels={"job": "train"}, empty_dirs=("shm",))], jobs=job(backoffLimit=0))
    assert {found.id for found in plan(cluster=cluster)} == {"bare-pods", "emptydir-data"}
    assert plan(cluster=cluster, choices={"drain": DrainPolicy(wait_for_jobs="job in (train, tune)")}) == []
    assert plan(b.node_plan(awaits="job"), cluster=cluster) == []


@given(st.dictionaries(words, words, min_size=1, max_size=3), st.sampled_from(["{}={}", " {} == {} ", "{} in (_,{})"]))
def test_a_selector_selects_the_labels_that_it_was_written_from(labels, form):
    text = ",".join(form.replace("_", "x").format(*pair) for pair in labels.items())
    assert selects(parse_selector(text), labels)
    assert not selects(parse_selector(f"{text},!{min(labels)}"), labels)
    assert not selects(parse_selector(text), {**labels, min(labels): "OTHER"})
