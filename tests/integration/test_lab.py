"""The lab fails where a real cluster does. Nothing here uses the collection."""

import json
import subprocess
from pathlib import Path

import pytest

import lab
from lab.guest.kube import is_ready
from lab.images import REPOSITORY, TEST_IMAGE
from lab.machine import CGROUP, LINK, STATE
from lab.operator.upgrades import REQUEUE

pytestmark = pytest.mark.lab
FOUR_GPUS = {"nvidia.com/gpu": 4}
PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(autouse=True)
def no_lab_afterwards():
    yield
    lab.down()


def start_pod(running, name, image=TEST_IMAGE, command=("nvidia-smi", "-L")):
    container = {"name": name, "image": image, "command": list(command)}
    spec = {"nodeName": "gpu-1", "restartPolicy": "Never", "containers": [container]}
    running.api.call("POST", PODS, {"metadata": {"name": name}, "spec": spec})


def wait_for_event(running, pod, text):
    events = f"/api/v1/events?fieldSelector=involvedObject.name={pod}"
    lab.wait_for(lambda: any(text in event["message"] for event in running.api.items(events)), f"{text!r} on {pod}", 60)


def driver_version(node):
    return node.run("cat /sys/module/nvidia/version", check=False).stdout.strip()


def upgrade_state(node):
    return node.get()["metadata"]["labels"].get("nvidia.com/gpu-driver-upgrade-state")


def test_a_standalone_node_serves_and_breaks_like_a_real_one():
    running = lab.up("standalone", nodes=1)
    node = running.node("gpu-1")
    assert node.allocatable() == FOUR_GPUS
    assert running.run_gpu_pod("gpu-1").count("GPU-") == 1
    stopped_as_in_a_shutdown = "(sleep 1; kill -CONT $$) & kill -STOP $$; exit 7"
    assert node.run(stopped_as_in_a_shutdown, check=False, timeout=30).returncode == 7

    start_pod(running, "without-gpu")
    start_pod(running, "without-image", image=f"{REPOSITORY}/driver:1.2.3-debian13")
    wait_for_event(running, "without-gpu", "executable file not found")
    wait_for_event(running, "without-image", "not found")

    node.run("unattended-upgrade")
    smi = node.run("nvidia-smi", check=False)
    assert (smi.returncode, smi.stdout.splitlines()[-1]) == (18, "NVML library version: 570.195")
    with pytest.raises(lab.LabError, match="driver/library version mismatch"):
        running.run_gpu_pod("gpu-1")

    # The usual runbook purges the toolkit and leaves it as containerd's default runtime.
    node.run("apt-get purge --yes --autoremove nvidia-driver-570 nvidia-container-toolkit")
    node.reboot()
    start_pod(running, "ordinary", command=["true"])
    wait_for_event(running, "ordinary", "/usr/bin/nvidia-container-runtime: no such file or directory")
    assert is_ready(node.get())
    assert running.api.get(f"{PODS}/ordinary")["status"]["phase"] == "Pending"
    assert node.run("readlink /sys/bus/pci/devices/*/driver").stdout.count("nouveau") == 4

    lab.down()
    assert not any(path.exists() for path in (STATE, CGROUP, Path("/sys/class/net", LINK)))
    assert not list(Path("/run/netns").glob("gpuops-lab-*"))


@pytest.mark.slow
def test_faults_come_and_go():
    running = lab.up("operator", nodes=1)
    node = running.node("gpu-1")
    running.stop_api_server()
    with pytest.raises(ConnectionError):
        node.get()
    running.start_api_server()

    node.set_gpus(3)
    node.crash_driver(2)
    node.stay_off_after_next_reboot()
    node.run("systemctl reboot", check=False)
    lab.wait_for(lambda: not lab.machine.running("gpu-1"), "the node to stay off", 30)
    node.power_on()
    lab.wait_for(lambda: node.allocatable() == {"nvidia.com/gpu": 3}, "three GPUs")
    (driver,) = running.api.items("/api/v1/pods?labelSelector=app=nvidia-driver-daemonset")
    assert driver["status"]["containerStatuses"][0]["restartCount"] == 3

    running.remove_image(TEST_IMAGE)
    start_pod(running, "late", command=["true"])
    wait_for_event(running, "late", "not found")
    running.restore_image(TEST_IMAGE)
    wait_for_event(running, "late", "Started container")

    joined = running.add_node()
    lab.wait_for(lambda: joined.allocatable() == FOUR_GPUS, "the new node's GPUs")
    ping = ["ansible", "--inventory", running.inventory, joined.name, "--module-name=ping"]
    subprocess.run(ping, stdin=subprocess.DEVNULL, capture_output=True, check=True)


@pytest.mark.slow
def test_the_upgrade_controller_honours_skip_and_an_earlier_cordon():
    running = lab.up("operator", nodes=1)
    node = running.node("gpu-1")
    running.kubectl("cordon", node.name)
    running.api.label(node.name, {"nvidia.com/gpu-driver-upgrade.skip": "true"})
    patch = {"spec": {"driver": {"version": "580.105.08"}}}
    running.kubectl("patch", "clusterpolicy/cluster-policy", "--type=merge", "--patch", json.dumps(patch))
    lab.wait_for(lambda: upgrade_state(node) == "upgrade-required", "the node to be held")
    assert driver_version(node) == "580.126.20"

    running.api.label(node.name, {"nvidia.com/gpu-driver-upgrade.skip": None})
    lab.wait_for(lambda: upgrade_state(node) == "upgrade-done", "the upgrade", timeout=4 * REQUEUE)
    assert driver_version(node) == "580.105.08"
    assert node.get()["spec"]["unschedulable"]
    assert "GPU 0" in running.run_gpu_pod(node.name)


@pytest.mark.slow
def test_nvidia_drivers_serve_their_nodes_until_they_overlap():
    running = lab.up("clean", nodes=1)
    node = running.node("gpu-1")
    values = {"driver": {"nvidiaDriverCRD": {"enabled": True, "deployDefaultCR": False}}}
    running.install_chart("gpu-operator", "gpu-operator", running.variables["gpu_operator_chart"], values)

    def create(name):
        spec = {"repository": REPOSITORY, "image": "driver", "version": "580.82.07"}
        kind = {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver"}
        running.apply({**kind, "metadata": {"name": name}, "spec": spec})

    create("first")
    lab.wait_for(node.allocatable, "GPUs")
    assert driver_version(node) == "580.82.07"
    create("second")
    lab.wait_for(
        lambda: "ConflictingNodeSelector" in running.kubectl("get", "nvidiadriver/first", "-ojson").stdout, "it"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "resources", "proof"),
    [
        ("debian", FOUR_GPUS, "unattended-upgrade && { nvidia-smi; test $? = 18; }"),
        ("static-manifest", FOUR_GPUS, "nvidia-smi"),
        ("runtime-class", FOUR_GPUS, "containerd config dump | grep 'default_runtime_name = .runc'"),
        ("time-slicing", {"nvidia.com/gpu": 16}, "nvidia-smi"),
        (
            "mig-mixed",
            {"nvidia.com/gpu": 3, "nvidia.com/mig-3g.40gb": 1, "nvidia.com/mig-1g.10gb": 2},
            "nvidia-smi -L | grep MIG",
        ),
        ("operator-host-driver", FOUR_GPUS, "grep IS_HOST_DRIVER=true /run/nvidia/validations/driver-ready"),
        ("operator-host-driver-cdi", FOUR_GPUS, "test ! -e /usr/local/nvidia"),
        ("sxm", FOUR_GPUS, "systemctl is-active nvidia-fabricmanager"),
        ("runfile", FOUR_GPUS, "nvidia-uninstall --silent && ! modinfo nvidia && sh /root/NVIDIA-*.run --silent"),
        ("competing", FOUR_GPUS, "nvidia-smi; test $? = 18"),
    ],
)
def test_a_scenario_serves(scenario, resources, proof):
    running = lab.up(scenario, nodes=1)
    node = running.node("gpu-1")
    assert node.allocatable() == resources
    assert "GPU 0" in running.run_gpu_pod(node.name)
    assert node.run(proof, check=False).returncode == 0
