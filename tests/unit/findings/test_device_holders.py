"""Pods that no drain moves, and that hold a GPU open without requesting one."""

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.plan import CLEAN_AGAIN, ROLL_BACK
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.operator_change.steps import Scope
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.repair import cures
from support import builders as b
from support.guards import with_guards
from support.refusal_cases import plan
from support.rollout_cases import NEW, change, found, served

HASH = "0123456789abcdef0123456789abcdef"


def daemon(**changes):
    return b.pod("agent", owner_kind="DaemonSet", owner_name="agent", **changes)


def seen(pod, process="agent", **changes):
    entry = {"uid": pod.uid, "namespace": pod.namespace, "name": pod.name, "processes": [{"pid": 7, "name": process}]}
    return [{**entry, **changes}]


def migration(pods, holders):
    return plan(b.host(gpu_pods=holders), cluster=b.cluster(pods=pods))


def upgrade(pods, holders=None, values=None):
    cluster = served(pods=pods)
    scope = None if holders is None else Scope({b.NODE: b.operator_host(gpu_pods=holders)})
    return found(cluster, change(cluster, values or {"driver": {"version": NEW}}), scope)


@pytest.mark.parametrize(
    ("pods", "holders"),
    [
        ([daemon()], seen(daemon())),
        ([daemon()], seen(daemon(), uid="")),
        ([daemon()], seen(daemon(), namespace="", name="")),
        ([b.pod("agent", mirror=True)], seen(daemon(), uid=HASH)),
        ([], seen(daemon(), uid=HASH)),
    ],
    ids=["daemonset", "by-name", "by-uid", "static", "static-without-mirror"],
)
def test_it_is_refused_until_it_is_off_the_node(pods, holders):
    (finding,) = migration(pods, holders)
    assert (finding.id, list(finding.evidence)) == ("gpu-in-use", ["default/agent: agent holds a GPU open"])
    assert upgrade(pods, holders) == {"gpu-pod-not-drainable"}
    assert (migration([], []), upgrade([], [])) == ([], set())


@pytest.mark.parametrize("pod", [b.workload("agent", gpus=0), daemon(operand=True), daemon(phase="Succeeded"), None])
def test_pods_that_leave_or_have_left_are_no_obstacle(pod):
    pods, holders = [pod] if pod else [], seen(pod or daemon())
    assert "gpu-in-use" not in {finding.id for finding in migration(pods, holders)}
    assert upgrade(pods, holders) == set()


def test_the_standalone_plugin_is_ours_to_remove():
    assert migration([], seen(b.plugin_pod(), "renamed-plugin")) == []


def test_a_standalone_exporter_stops_only_the_unload():
    holders = seen(daemon(), "dcgm-exporter")
    assert migration([daemon()], holders) == []
    assert upgrade([daemon()], holders) == {"gpu-pod-not-drainable"}
    assert upgrade([daemon()], holders, {"devicePlugin": {"version": "v0.20.0"}}) == set()


@pytest.mark.parametrize(
    ("action", "refused"),
    [
        (CLEAN_AGAIN, True),
        (cures.REBUILD, True),
        (cures.CHANGE_VERSION, True),
        (cures.REBOOT, False),
        (cures.GO_BACK, False),
        (ROLL_BACK, False),
    ],
)
def test_only_work_that_the_host_would_refuse_is_refused(action, refused):
    step = b.node_plan(b.host(gpu_pods=seen(daemon())), action)
    findings = with_guards("rollback", [step], b.cluster(pods=[daemon()]))
    assert [finding.id for finding in findings] == ["gpu-in-use"] * refused


@pytest.mark.parametrize(
    ("spec", "refused"),
    [
        ({"containers": [b.container("exporter", image="mirror:5000/k8s/dcgm-exporter:4.2.3")]}, True),
        ({"containers": [b.container("exporter", image="dcgm-exporter@sha256:ab")]}, True),
        ({"visible_devices": "all"}, True),
        ({"runtime_class": "nvidia"}, True),
        ({"runtime_class": "nvidia", "visible_devices": "void"}, False),
        ({"runtime_class": "kata"}, False),
        ({}, False),
    ],
)
def test_without_facts_an_upgrade_goes_by_the_pods_spec(spec, refused):
    assert upgrade([daemon(**spec)]) == ({"gpu-pod-not-drainable"} if refused else set())
