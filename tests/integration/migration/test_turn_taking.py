"""Drains, turns and the lease against a real API server. No kubelet runs, so a test ends the pods itself."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.user_checks import UserCheck, run_check
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.eviction import DrainPolicy
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.node_update import read_node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.rights import cluster_role_rules, missing_rights
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.survey import read_cluster
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.waiting import wait_for_node
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.turn_taking import Pace, put_back, take_out
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state import lease
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import (
    Turn,
    claim_turn,
    read_turns,
    release_turn,
)

PODS = paths.of("pods", "default")
BUDGETS = paths.of("poddisruptionbudgets", "default")
OWNER = {"apiVersion": "apps/v1", "name": "web", "uid": "1", "controller": True}


@pytest.fixture
def api(api_server):
    api = api_server.api()
    for name in ("gpu-1", "gpu-2"):
        api.create(paths.NODES, {"metadata": {"name": name}})
    yield api
    for path in (PODS, BUDGETS, paths.NODES):
        api.delete(path, gracePeriodSeconds=0)
    for name in read_turns(api):
        release_turn(api, name)


def add_pod(api, name, owner="ReplicaSet", **spec):
    owners = [{**OWNER, "kind": owner}] if owner else []
    metadata = {"name": name, "labels": {"app": name}, "ownerReferences": owners}
    containers = [{"name": "main", "image": "none"}]
    api.create(PODS, {"metadata": metadata, "spec": {"nodeName": "gpu-1", "containers": containers, **spec}})
    set_phase(api, name, "Running")


def set_phase(api, name, phase):
    api.patch(
        f"{PODS}/{name}/status", {"status": {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}}
    )


def allow(api, count):
    status = {"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 1, "desiredHealthy": 1}
    api.patch(f"{BUDGETS}/web/status", {"status": {**status, "expectedPods": 1}})


def add_budget(api):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    api.create(BUDGETS, {"metadata": {"name": "web"}, "spec": spec})
    allow(api, 0)


def evicted(api):
    return {pod["metadata"]["name"] for pod in api.items(PODS) if "deletionTimestamp" in pod["metadata"]}


def drain(api, said=None, **policy):
    say = said.append if said is not None else print
    return take_out(
        api, node := read_node(api, "gpu-1"), Turn("migrate", node.cordoned, 0), Pace(drain=DrainPolicy(**policy)), say
    )


def test_a_drain_outlasts_a_budget_and_waits_for_the_pod_to_be_gone(api):
    add_pod(api, "web")
    add_pod(api, "agent", owner="DaemonSet")
    add_budget(api)
    said = []
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(drain, api, said, timeout=60)
        lab.wait_for(lambda: said, "the budget's answer")
        assert "disruption budget" in said[0] and not evicted(api)
        allow(api, 1)
        assert lab.wait_for(lambda: evicted(api), "the eviction") == {"web"}
        assert not draining.done()
        api.delete(f"{PODS}/web", gracePeriodSeconds=0)
        draining.result()
    assert read_node(api, "gpu-1").cordoned


@pytest.mark.parametrize("cordoned", [False, True])
@pytest.mark.parametrize(("guarded", "cause"), [(True, "disruption budget web"), (False, "still terminating")])
def test_a_failed_drain_restores_the_cordon_and_frees_the_turn(api, cordoned, guarded, cause):
    api.patch(f"{paths.NODES}/gpu-1", {"spec": {"unschedulable": cordoned}})
    add_pod(api, "web")
    if guarded:
        add_budget(api)

    with pytest.raises(ClusterError, match=f"default/web: .*{cause}"):
        drain(api, timeout=1)

    assert (read_node(api, "gpu-1").cordoned, read_turns(api)) == (cordoned, {})


@pytest.mark.parametrize(
    ("pod", "consent"),
    [({"owner": None}, "delete_bare_pods"), ({"volumes": [{"name": "tmp", "emptyDir": {}}]}, "delete_emptydir_data")],
)
def test_nothing_is_evicted_while_a_pod_lacks_consent(api, pod, consent):
    add_pod(api, "web")
    add_pod(api, "precious", **pod)

    with pytest.raises(ClusterError, match=f"default/precious.*gpu_{consent}"):
        drain(api, timeout=1)
    assert not evicted(api)

    with pytest.raises(ClusterError, match="still terminating"):
        drain(api, timeout=1, **{consent: True})
    assert evicted(api) == {"web", "precious"}


def test_selected_jobs_finish_before_the_drain(api):
    add_pod(api, "train", owner="Job")
    said = []
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(drain, api, said, wait_for_jobs="app=train", wait_for_jobs_timeout=60)
        lab.wait_for(lambda: said, "the wait for the job")
        assert read_node(api, "gpu-1").cordoned and not evicted(api)
        set_phase(api, "train", "Succeeded")
        draining.result()


def test_a_second_attempt_does_not_take_our_cordon_for_the_users(api):
    drain(api)
    drain(api)
    put_back(api, "gpu-1")
    assert not read_node(api, "gpu-1").cordoned


def test_racing_claims_never_exceed_the_limit(api, api_server):
    def claim(name):
        with contextlib.suppress(ClusterError):
            return claim_turn(api_server.api(), name, Turn("migrate", False, 1.0), 3, ())
        return None

    with ThreadPoolExecutor(12) as pool:
        won = [turn for turn in pool.map(claim, (f"node-{number}" for number in range(12))) if turn]

    assert len(won) == len(read_turns(api)) == 3
    assert claim_turn(api, "late", won[0], 3, set_aside=[min(read_turns(api))])


def test_a_lease_is_taken_over_only_once_it_is_no_longer_renewed(api, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 2)
    lease.acquire(api, "first", 0, print)
    alive = threading.Event()

    def renew():
        while not alive.wait(0.2):
            lease.renew(api, "first")

    threading.Thread(target=renew).start()
    try:
        with pytest.raises(ClusterError, match="Another run, first,"):
            lease.acquire(api, "second", 3, print)
    finally:
        alive.set()

    lease.acquire(api, "second", 30, print)
    assert not lease.renew(api, "first")
    lease.release(api, "first")
    assert lease.holder(api) == "second"


def test_the_documented_rules_are_the_rights_that_the_plan_asks_for(api, api_server):
    nobody = api_server.api("nobody")
    assert "nodes: get, list, watch, patch" in missing_rights(nobody)
    assert read_cluster(nobody).forbidden

    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "gpuops"}}
    api.apply({**rbac, "kind": "ClusterRole", "rules": cluster_role_rules()})
    role, user = {"kind": "ClusterRole", "name": "gpuops"}, {"kind": "User", "name": "nobody"}
    api.apply({**rbac, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": [user]})

    lab.wait_for(lambda: not missing_rights(nobody), "the rights")
    assert not read_cluster(nobody).forbidden


def test_a_check_holds_only_if_it_selects_something(api):
    add_pod(api, "web")

    def failures(**check):
        return run_check(api, UserCheck.parse({"expression": "status.phase == 'Running'", "timeout": 0, **check}))

    assert failures(selector="app=web") == []
    assert failures(selector="app=typo") == ["No Pod matches app=typo."]
    assert failures(kind="Node", expression="spec.unschedulable") == [
        f"{name}: spec.unschedulable is None" for name in ("gpu-1", "gpu-2")
    ]


def test_a_wait_sits_out_an_outage(api, api_server):
    patient = api_server.api(retry_seconds=60)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait_for_node, patient, "gpu-1", 60, lambda node: "" if node.cordoned else "not yet")
        time.sleep(0.5)
        api_server.pause()
        api_server.resume()
        api.patch(f"{paths.NODES}/gpu-1", {"spec": {"unschedulable": True}})
        assert waiting.result().cordoned
