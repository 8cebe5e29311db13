"""What the contract tests look at."""

import contextlib

from lab.guest.kube import NODES


def done(cluster):
    return [name for name in cluster.names if cluster.operation.is_done(cluster, name)]


def state(cluster):
    """All that a run could change."""
    nodes = {
        (node["metadata"]["name"], key, str(value))
        for node in cluster.api.items(NODES)
        for key, value in (node["metadata"]["labels"] | node["metadata"]["annotations"] | node["spec"]).items()
        if not key.startswith("nvidia.com/") or key.endswith(".skip")  # the operator writes those at its own pace
    }
    stored = [item for kind in ("secrets", "configmaps") for item in cluster.api.items(f"/api/v1/{kind}")]
    hosts = [cluster.host(name).contents() for name in cluster.names if cluster.operation.hosts]
    return nodes, [item["metadata"]["resourceVersion"] for item in stored], hosts


@contextlib.contextmanager
def unchanged(cluster):
    before = state(cluster)
    yield
    after = state(cluster)
    assert (after[0] ^ before[0], *after[1:]) == (set(), *before[1:])
