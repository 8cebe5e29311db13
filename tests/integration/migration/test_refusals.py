"""A confirmed migration that is refused: every cause is named at once, and nothing has changed."""

import pytest

import lab
from support.playbooks import play
from support.state import boot_ids, whole_state

pytestmark = pytest.mark.lab


def test_all_problems_are_reported_at_once_and_nothing_changes(start_lab, tmp_path):
    cluster = start_lab("standalone", nodes=2)
    first, second = cluster.nodes
    first.run("apt-mark hold libnvidia-container1; systemd-run sh -c 'exec sleep 999 >/dev/nvidia0'")
    cluster.kubectl("taint", "node", first.name, "team=ml:NoSchedule")
    cluster.kubectl("create", "poddisruptionbudget", "all", "--selector=app=gpu-workload", "--min-available=100%")
    containers = [{"name": "main", "image": cluster.variables["gpu_operator_test_image"], "command": ["pause"]}]
    spec = {"nodeName": first.name, "containers": containers, "volumes": [{"name": "tmp", "emptyDir": {}}]}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": spec})
    argo = "argocd.argoproj.io/tracking-id=gpu:apps/DaemonSet:nvidia-device-plugin/nvdp-nvidia-device-plugin"
    cluster.kubectl("annotate", "daemonset", "--namespace=nvidia-device-plugin", "--all", argo)
    cluster.kubectl("annotate", "node", second.name, 'gpuops.nvidia/record={"format": 99}')
    lab.wait_for(lambda: cluster.api.items("/apis/policy/v1/poddisruptionbudgets")[0]["status"]["expectedPods"], "it")
    mistaken = tmp_path / "mistaken.yml"
    mistaken.write_text("gpu_nodes: {hosts: {gpu-2: {gpu_node_name: gpu-3}}}")
    before = whole_state(cluster), boot_ids(cluster)

    result = play(
        "migrate",
        "--inventory",
        mistaken,
        succeeds=False,
        gpu_confirm=True,
        gpu_operator_driver_repository="",
        gpu_driver_version="",
        gpu_checks=[{"expression": "status.phase =="}],
        gpu_skip_nodes="gpu-99",
    )

    assert result.errors("plan") >= {
        "bare-pods",
        "check-invalid",
        "disruption-budget",
        "driver-version-missing",
        "emptydir-data",
        "gitops-managed",
        "host-gpu-processes",
        "host-without-node",
        "no-driver-image",
        "packages-held",
        "record-unreadable",
        "skip-node-unknown",
        "taint-not-tolerated",
    }
    assert (whole_state(cluster), boot_ids(cluster)) == before
    assert not [pod for pod in cluster.api.items("/api/v1/pods") if "deletionTimestamp" in pod["metadata"]]
    assert first.run("test -e /var/lib/gpuops-nvidia/snapshot", check=False).returncode != 0
