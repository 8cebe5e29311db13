"""The diagnose playbook without hosts, on Node and Pod objects in a real API server."""

import re

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.pod_selection import MAX_INSPECTED
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from support.playbooks import play

NODES = MAX_INSPECTED + 6
GPUS = {"nvidia.com/gpu": "4"}
OWNER = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "plugin", "uid": "1", "controller": True}
CRASHING = {"name": "nvidia-device-plugin-ctr", "restartCount": 7, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}


@pytest.fixture(scope="module")
def broken(api_server):
    """On every node, the plugin crashes."""
    api = api_server.api()
    for name in (f"gpu-{number}" for number in range(NODES)):
        status = {
            "capacity": GPUS,
            "allocatable": {"nvidia.com/gpu": "0"},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        api.create(paths.NODES, {"metadata": {"name": name}, "status": status})
        spec = {"nodeName": name, "containers": [{"name": CRASHING["name"], "image": "plugin"}]}
        api.create(paths.of("pods", "default"), {"metadata": {"name": name, "ownerReferences": [OWNER]}, "spec": spec})
        api.patch(
            paths.of("pods", "default", name) + "/status",
            {"status": {"phase": "Running", "containerStatuses": [CRASHING]}},
        )
    return api_server


@pytest.fixture
def diagnose(broken, tmp_path):
    def run(user):
        (tmp_path / "empty.ini").touch()
        access = {
            "K8S_AUTH_HOST": broken.url,
            "K8S_AUTH_API_KEY": broken.tokens[user],
            "K8S_AUTH_SSL_CA_CERT": broken.ca_cert,
        }
        result = play("diagnose", "-vvv", inventory=tmp_path / "empty.ini", environment=access, succeeds=False)
        assert broken.tokens[user] not in result.output + str(result.reports)
        return result

    return run


def lists_of(api, resource):
    counts = re.findall(
        rf'^apiserver_request_total\{{.*resource="{resource}".*verb="LIST".*\}} (\d+)', api.text("/metrics"), re.M
    )
    return sum(map(int, counts))


def test_each_node_gets_one_error_and_only_some_pods_are_heard(broken, diagnose):
    api = broken.api()
    before = lists_of(api, "events")
    report = diagnose("admin").reports["diagnose"]
    assert [(f["id"], f["symptoms"]) for f in report["findings"]] == [
        ("plugin-crash-looping", ["gpus-unhealthy"])
    ] * NODES
    assert lists_of(api, "events") - before == MAX_INSPECTED
    assert any("logs of 6 more pods" in line for line in report["unseen"])


def test_why_a_container_did_not_start_is_read_during_its_back_off(broken, diagnose):
    """Such a container has no log, and spends nearly all its time so."""
    waiting = {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting failed container=plugin"}
    cause = "nvidia-container-cli: initialization error: nvml error: driver/library version mismatch"
    ended = {"reason": "StartError", "exitCode": 128, "message": f"stderr: Auto-detected mode as 'legacy'\n{cause}"}
    status = {**CRASHING, "state": {"waiting": waiting}, "lastState": {"terminated": ended}}
    api, path = broken.api(), paths.of("pods", "default", "gpu-0") + "/status"
    api.patch(path, {"status": {"containerStatuses": [status]}})
    try:
        findings = diagnose("admin").reports["diagnose"]["findings"]
    finally:
        api.patch(path, {"status": {"containerStatuses": [CRASHING]}})
    (finding,) = (f for f in findings if f["node"] == "gpu-0")
    assert (finding["id"], finding["symptoms"][0]) == ("driver-version-mismatch", "plugin-crash-looping")
    assert f"It says: {cause}" in finding["evidence"]


def test_an_account_without_rights_is_told_what_it_lacks(diagnose):
    (finding,) = diagnose("nobody").reports["diagnose"]["findings"]
    assert finding["id"] == "nothing-to-diagnose"
    assert 'cannot list resource "nodes"' in finding["evidence"][0]
