"""A drain leaves the operator, NFD and DNS on the node when no other node could run them."""

import contextlib

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.drain import drain
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.eviction import DrainPolicy
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import DeadlineError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.state.turns import Turn, claim_turn, release_turn

PODS = paths.of("pods", "default")
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "any", "uid": "1", "controller": True}
LABELS = {
    "operator": {"app": "gpu-operator"},
    "nfd": {"app.kubernetes.io/name": "node-feature-discovery"},
    "dns": {"k8s-app": "kube-dns"},
    "web": {"app": "web"},
}
CRITICAL = {"key": "CriticalAddonsOnly", "value": "true", "effect": "NoExecute"}
ONLY_HERE = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gpu-1"]}]}
PINNED = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ONLY_HERE]}}}


@pytest.fixture
def api(api_server):
    api = api_server.api()
    add_node(api, "gpu-1", unschedulable=True)
    yield api
    for path in (PODS, paths.NODES):
        api.delete(path, gracePeriodSeconds=0)


def add_node(api, name, ready="True", labels=None, **spec):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    api.create(paths.NODES, {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status})


def evicted(api, limit=1, **specs):
    """Which of the four pods a drain evicts."""
    for name, labels in LABELS.items():
        spec = {"nodeName": "gpu-1", "containers": [{"name": "main", "image": "none"}], **specs.get(name, {})}
        api.create(PODS, {"metadata": {"name": name, "labels": labels, "ownerReferences": [OWNER]}, "spec": spec})
    with contextlib.suppress(DeadlineError):  # no kubelet ends them
        drain(api, "gpu-1", DrainPolicy(timeout=0), print, limit)
    return {pod["metadata"]["name"] for pod in api.items(PODS) if "deletionTimestamp" in pod["metadata"]}


@pytest.mark.parametrize(
    "other",
    [
        {"unschedulable": True},
        {"ready": "False"},
        {"ready": "Unknown"},
        {"taints": [CRITICAL]},
        {"taints": [{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]},
    ],
    ids=str,
)
def test_they_stay_beside_a_node_that_takes_no_pod(api, other):
    add_node(api, "server", **other)
    assert evicted(api) == {"web"}


def test_they_move_to_a_node_that_takes_them(api):
    add_node(api, "server", taints=[{**CRITICAL, "effect": "PreferNoSchedule"}])
    assert evicted(api) == set(LABELS)


@pytest.mark.parametrize(("others", "with_turn", "move"), [(1, 0, False), (2, 0, True), (1, 1, False), (2, 1, True)])
def test_they_move_only_if_a_node_is_left_whichever_starts_next(api, others, with_turn, move):
    for number in range(others):
        add_node(api, f"other-{number}")
    if with_turn:  # and about to be cordoned
        claim_turn(api, "other-0", Turn("migrate", False, 0), 2, ())
    assert evicted(api, limit=2) == (set(LABELS) if move else {"web"})
    release_turn(api, "other-0")


def test_each_is_judged_by_its_own_tolerations(api):
    add_node(api, "server", taints=[CRITICAL])
    assert evicted(api, dns={"tolerations": [{"key": CRITICAL["key"], "operator": "Exists"}]}) == {"web", "dns"}


def test_each_is_judged_by_its_own_selector_and_affinity(api):
    add_node(api, "server", labels={"pool": "system"})
    specs = {"operator": {"nodeSelector": {"pool": "gpu"}}, "dns": {"nodeSelector": {"pool": "system"}}}
    assert evicted(api, nfd={"affinity": PINNED}, **specs) == {"web", "dns"}


@pytest.mark.parametrize(("taints", "most"), [([], 3), ([CRITICAL], 3 + 3 * 41)])
def test_a_large_cluster_is_read_only_until_a_node_fits(api, monkeypatch, taints, most):
    for number in range(40):
        add_node(api, f"other-{number}", taints=taints)
    add_node(api, "the-last")
    pages, get = [], api.get

    def counting(path, **query):
        found = get(path, **query)
        pages.extend([len(found["items"])] if path == paths.NODES else [])
        return found

    monkeypatch.setattr(api, "get", counting)
    assert evicted(api) == set(LABELS)
    assert len(pages) <= 6 and sum(pages) <= most


def test_the_drain_ends_with_them_in_place(api):
    evicted(api)
    api.delete(f"{PODS}/web", gracePeriodSeconds=0)
    drain(api, "gpu-1", DrainPolicy(timeout=0), print)
    assert len(list(api.items(PODS))) == 3
