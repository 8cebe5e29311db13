"""What the contract tests look at."""

import contextlib

from lab.guest.kube import NODES

OWNABLE = (
    "/apis/apps/v1/namespaces/nvidia-device-plugin/daemonsets",
    "/apis/apps/v1/namespaces/kube-system/daemonsets",
    "/apis/nvidia.com/v1/clusterpolicies",
    "/apis/nvidia.com/v1alpha1/nvidiadrivers",
)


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


def ownable(cluster):
    """Each such object's path, and how often its spec has changed."""
    found = {}
    for path in OWNABLE:
        with contextlib.suppress(OSError):  # there is no operator yet
            found |= {
                f"{path}/{item['metadata']['name']}": item["metadata"]["generation"] for item in cluster.api.items(path)
            }
    return found


def give_to_flux(cluster, name):
    for path in ownable(cluster):
        cluster.api.patch(path, {"metadata": {"labels": {"helm.toolkit.fluxcd.io/name": name}}})
