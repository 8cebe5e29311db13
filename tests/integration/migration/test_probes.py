"""Our test pods against a real API server. No kubelet runs, so a test writes their status itself."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator import probes

PODS = paths.of("pods", "default")


def outcome(api, state, probe):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(probe)
        (pod,) = lab.wait_for(lambda: list(api.items(PODS)), "the pod")
        status = {"name": pod["spec"]["containers"][0]["name"], "image": "test", "imageID": "", "state": state}
        statuses = [{**status, "ready": False, "restartCount": 0}]
        api.patch(f"{PODS}/{pod['metadata']['name']}/status", {"status": {"containerStatuses": statuses}})
        error = running.exception(60)
    assert not list(api.items(PODS))
    return error


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"terminated": {"exitCode": 0}}, None),
        ({"terminated": {"exitCode": 18}}, "The GPU test pod failed"),
        ({"waiting": {"reason": "CreateContainerError", "message": "no such hook"}}, "can't start"),
        ({"waiting": {"reason": "ErrImagePull", "message": "test: not found"}}, "can't pull"),
    ],
)
def test_the_gpu_pod_ends_early_on_what_cannot_heal(api_server, monkeypatch, state, cause):
    monkeypatch.setattr(probes, "START_RETRY_SECONDS", 0)
    api, probe = api_server.api(), probes.Probe("test", "default")
    error = outcome(api, state, lambda: probes.run_gpu_pod(api, "gpu-1", "nvidia.com/gpu", probe))
    assert cause in str(error) if cause else error is None


@pytest.mark.parametrize(("reason", "passes"), [("RunContainerError", True), ("ContainerCreating", False)])
def test_a_plain_pod_counts_only_once_it_has_a_sandbox(api_server, reason, passes):
    api, probe = api_server.api(), probes.Probe("test", "default", timeout=3)
    error = outcome(api, {"waiting": {"reason": reason}}, lambda: probes.pull_images(api, "gpu-1", ["test"], probe))
    assert error is None if passes else isinstance(error, ClusterError)
