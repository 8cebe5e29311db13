"""Who holds a GPU open, from a scratch /proc."""

import json
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.change.guards import drain_problems
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.facts import gather
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.processes import read_gpu_users
from support.host_tree import HostTree

UID = "0f8fad5b-d9cb-469f-a165-70867728950e"
BUNDLE = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/abc"
SANDBOX = {"uid": UID, "namespace": "monitoring", "name": "agent-x7"}
CGROUPS = {
    "systemd": lambda uid: f"/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/cri-containerd-1.scope",
    "cgroupfs": lambda uid: f"/kubepods/burstable/pod{uid}/1",
}


def process(host, pid, name, cgroup="/", parent=1, device="/dev/nvidia0"):
    files = {"comm": name, "cgroup": f"0::{cgroup}", "status": f"PPid:\t{parent}", "cmdline": f"{name}\0--key=s3cr3t"}
    for file, text in files.items():
        host.write(f"/proc/{pid}/{file}", text)
    host.link(f"/proc/{pid}/fd/3", device)


def shim(host, config=None):
    notes = {f"io.kubernetes.cri.sandbox-{key}": value for key, value in SANDBOX.items()}
    host.write("/proc/9/cmdline", "containerd-shim-runc-v2\0-namespace\0k8s.io\0-id\0abc\0")
    host.write(f"{BUNDLE}/config.json", json.dumps({"annotations": notes}) if config is None else config)
    host.link("/proc/9/cwd", BUNDLE)


def test_a_pod_is_named_through_its_shim_under_the_operators_driver(host):
    host.loaded("580.126.20")
    shim(host)
    process(host, 10, "sh", parent=9, device="/dev/null")
    process(host, 11, "dcgm-exporter", parent=10, device="/run/nvidia/driver/dev/nvidiactl")
    facts = gather(host.system)
    assert facts["gpu_pods"] == [{**SANDBOX, "processes": [{"pid": 11, "name": "dcgm-exporter"}]}]
    assert facts["gpu_processes"] == []
    assert "s3cr3t" not in json.dumps(facts)


@given(st.sampled_from(sorted(CGROUPS)), st.uuids(), st.booleans())
def test_a_pod_is_named_through_its_cgroup(driver, uuid, static):
    uid = uuid.hex if static else str(uuid)
    with tempfile.TemporaryDirectory() as root:
        host = HostTree(root)
        for folder in (f"monitoring_agent-x7_{uid}", "default_other_1", "stray"):
            host.write(f"/var/log/pods/{folder}/main/0.log")
        process(host, 10, "agent", CGROUPS[driver](uid))
        (pod,) = read_gpu_users(host.system).pods
    assert (pod.uid, pod.namespace, pod.name) == (uid, "monitoring", "agent-x7")


@pytest.mark.parametrize("config", ["", "[]", '{"annotations": null}', "{}"])
def test_a_pod_without_a_name_still_counts(host, config):
    shim(host, config)
    process(host, 10, "agent", parent=9)
    (problem,) = drain_problems(host.system, allow_host_processes=True)
    assert problem.evidence == ["agent (PID 10) in a pod"]


def test_the_hosts_guard_names_the_pod_and_passes_over_nvidias_daemons(host):
    shim(host)
    for pid, name in enumerate(["dcgm-exporter", "nvidia-device-p", "nvidia-cuda-mps"], 10):
        process(host, pid, name, parent=9)
    assert drain_problems(host.system, allow_host_processes=False) == []
    process(host, 20, "agent", parent=9, device="/dev/nvidia-uvm (deleted)")
    (problem,) = drain_problems(host.system, allow_host_processes=True)
    assert problem.evidence == ["agent (PID 20) in the pod monitoring/agent-x7"]
    assert "node selector" in problem.fix
