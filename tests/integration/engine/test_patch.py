"""What is particular to `patch`, on simulated hosts."""

import pytest

import lab
from support.contract import unchanged
from support.observer import Observer
from support.operations import OPERATIONS
from support.simulated_host import KERNEL, NEW_KERNEL

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(request, tmp_path):
    operation = OPERATIONS[getattr(request, "param", "patch")]
    with operation.cluster(tmp_path, nodes=2) as cluster:
        cluster.operation = operation
        yield cluster


def reboots(cluster):
    return [[step for step, _ in cluster.host(name).steps].count("reboot") for name in cluster.names]


def test_a_failure_before_the_reboot_leaves_the_node_serving_on_its_old_kernel(cluster):
    for fault, status in (("mirror_down", "failed"), ("build_fails", "rolled-back")):
        cluster.host("gpu-1").change(**{"mirror_down": False, fault: True})
        with Observer(cluster) as seen:
            result = cluster.play("patch", gpu_confirm=True, succeeds=False)
        assert (result.statuses("patch"), result.errors("patch")) == (
            {"gpu-1": status, "gpu-2": "waiting"},
            {"node-failed"},
        )
        assert (cluster.serving(), cluster.cordoned(), reboots(cluster)) == (cluster.names, [], [0, 0])
        assert (cluster.host("gpu-1").state.patch, bool(seen.ever_cordoned)) == ("", fault == "build_fails")


def test_a_kernel_that_fails_the_proof_never_becomes_the_default(cluster):
    cluster.set_fault("gpu-1", **{"fails-proof": "yes"})
    cluster.play("patch", gpu_confirm=True, succeeds=False)
    state = cluster.host("gpu-1").state
    assert (state.kernel, state.default_kernel, cluster.cordoned()) == (NEW_KERNEL, KERNEL, ["gpu-1"])

    cluster.set_fault("gpu-1", **{"fails-proof": None})
    rows = cluster.play("patch", gpu_confirm=True).reports["patch"]["nodes"]
    assert [(row["status"], row["kernel_after"]) for row in rows] == [("patched", NEW_KERNEL)] * 2
    assert (cluster.host("gpu-1").state.default_kernel, reboots(cluster)) == (NEW_KERNEL, [1, 1])


def test_the_scope_reboot_gives_each_node_one_turn_however_many_runs_that_takes(cluster):
    asked = {"gpu_confirm": True, "gpu_patch_scope": "reboot"}
    assert cluster.play("patch", gpu_canary=True, **asked).statuses("patch")["gpu-1"] == "rebooted"
    assert cluster.play("patch", **asked).statuses("patch") == {"gpu-1": "skipped", "gpu-2": "rebooted"}
    assert (reboots(cluster), cluster.held(), cluster.host("gpu-2").state.kernel) == ([1, 1], [], KERNEL)
    cluster.play("patch", **asked)
    assert reboots(cluster) == [2, 2]


@pytest.mark.parametrize("cluster", ["patch after migrate"], indirect=True)
def test_a_driver_image_that_cannot_get_the_new_headers_keeps_the_node_untouched(cluster):
    cluster.set_fault("gpu-1", **{"no-headers": cluster.versions()[0]})
    steps = cluster.host("gpu-1").steps
    with Observer(cluster) as seen:
        result = cluster.play("patch", gpu_confirm=True, succeeds=False)
    assert f"can't get the headers of kernel {NEW_KERNEL}" in result.output
    assert (seen.ever_cordoned, cluster.host("gpu-1").steps) == (set(), steps)


def test_kured_is_refused_until_it_keeps_off_the_nodes(cluster):
    container = {"name": "kured", "image": "ghcr.io/kubereboot/kured:1.17.1"}
    labels, path = {"app": "kured"}, "/apis/apps/v1/namespaces/kube-system/daemonsets"
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    cluster.api.call("POST", path, {"metadata": {"name": "kured"}, "spec": spec})
    pods = "/api/v1/pods?labelSelector=app=kured"
    lab.wait_for(lambda: sum("nodeName" in pod["spec"] for pod in cluster.api.items(pods)) == 2, "kured's pods")
    with unchanged(cluster):
        assert cluster.play("patch", gpu_confirm=True, succeeds=False).errors("patch") == {"kured-on-node"}

    cluster.api.patch(f"{path}/kured", {"spec": {"template": {"spec": {"nodeSelector": {"gpus": "none"}}}}})
    lab.wait_for(lambda: not cluster.api.items(pods), "kured to leave")
    assert not cluster.play("patch").errors("patch")
