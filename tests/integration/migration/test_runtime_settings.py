"""Clusters on which the chart's defaults would leave pods without their GPUs."""

import pytest

import lab
from lab.guest.kube import is_ready
from lab.images import TEST_IMAGE
from support.playbooks import play
from support.state import assert_migrated, refusals

pytestmark = [pytest.mark.lab, pytest.mark.slow]

PODS = "/api/v1/namespaces/default/pods"
EXPORTER = "nvcr.io/nvidia/k8s/dcgm-exporter:4.5.3-4.8.2-distroless"  # its image sets the variable


def gpus_seen(cluster, devices=None, image=TEST_IMAGE, **spec):
    """How many GPUs a pod sees that requests none."""
    env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": devices}] if devices else []
    container = {"name": "main", "image": image, "env": env, "command": ["sh", "-c", "nvidia-smi -L; true"]}
    spec = {"nodeName": "gpu-1", "restartPolicy": "Never", "containers": [container], **spec}
    name = cluster.api.call("POST", PODS, {"metadata": {"generateName": "env-"}, "spec": spec})["metadata"]["name"]
    lab.wait_for(lambda: cluster.api.get(f"{PODS}/{name}")["status"]["phase"] in ("Succeeded", "Failed"), name, 60)
    status = cluster.api.get(f"{PODS}/{name}")["status"]
    assert status["phase"] == "Succeeded", status["containerStatuses"]
    return cluster.api.open("GET", f"{PODS}/{name}/log").read().decode().count("UUID: GPU-")


def by_variable(cluster):
    return [
        gpus_seen(cluster, image=EXPORTER),
        gpus_seen(cluster, "0", runtimeClassName="nvidia"),
        gpus_seen(cluster, "none"),
    ]


def chosen(result):
    return [f["summary"].partition(":")[0] for f in result.reports["plan"]["findings"] if f["id"] == "value-chosen"]


def test_containerd_1_6_migrates_without_cdi(start_lab):
    cluster = start_lab("containerd-1.6", nodes=1)
    assert refusals(cluster, "migrate", gpu_operator_values={"cdi": {"enabled": True}}) == {"cdi-unsupported"}

    result = play("migrate", gpu_confirm=True)

    assert "cdi.enabled=false" in chosen(result)
    assert_migrated(cluster, cluster.node("gpu-1"))
    assert cluster.run_gpu_pod("gpu-1").count("GPU-") == 1


def test_pods_that_request_no_gpu_keep_theirs_and_none_outlives_its_runtime(start_lab):
    cluster = start_lab("keep-driver", nodes=1)
    node, labels = cluster.node("gpu-1"), {"app": "storage"}
    pod = {"containers": [{"name": "main", "image": TEST_IMAGE, "command": ["sh", "-c", "exec sleep 98765"]}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    cluster.apply({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "storage"}, "spec": spec})
    assert by_variable(cluster) == [4, 1, 0]

    play("migrate", gpu_confirm=True)

    assert by_variable(cluster) == [4, 1, 0]
    assert cluster.run_gpu_pod("gpu-1").count("GPU-") == 1
    assert "k8s.device-plugin.nvidia.com-gpu.json" in node.run("ls /var/run/cdi").stdout
    lab.wait_for(lambda: all(map(is_ready, cluster.api.items(f"{PODS}?labelSelector=app=storage"))), "the DaemonSet")
    assert node.run("pgrep --count --full '^sleep 98765'").stdout.strip() == "1"


def test_rdma_migrates_with_the_hosts_mofed(start_lab):
    cluster = start_lab("rdma", nodes=1)
    assert refusals(cluster, "migrate") == {"rdma-would-be-lost"}

    result = play("migrate", gpu_confirm=True, gpu_operator_rdma=True)

    assert "driver.rdma.useHostMofed=true" in chosen(result)
    assert_migrated(cluster, cluster.node("gpu-1"))
