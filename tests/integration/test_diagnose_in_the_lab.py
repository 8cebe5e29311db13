"""Faults made in turn on a lab node, and what the diagnose playbook says of each."""

import contextlib
import time

import pytest

import lab
from lab.machine import SOURCE
from lab.packages import HOST_DRIVER, SECURITY_DRIVER
from support.playbooks import play

pytestmark = [pytest.mark.lab, pytest.mark.slow]

UNCOVERED = "unattended-upgrades-uncovered"
PLUGIN = ("--namespace=nvidia-device-plugin", "--selector=app.kubernetes.io/name=nvidia-device-plugin")
DRIVER = ("--namespace=gpu-operator", "--selector=app.kubernetes.io/component=nvidia-driver")
CLUSTER_ALONE = {"inventory": "localhost,"}
CONFIG = "/etc/containerd/config.toml"


def diagnosed(expected, *arguments, **variables):
    """The errors and warnings by id, once they are exactly these: the kubelet takes a moment to report a fault."""
    deadline = time.monotonic() + 30
    while True:
        result = play("diagnose", *arguments, succeeds=None, gpu_kubeconfig=str(lab.Lab.kubeconfig), **variables)
        found = {f["id"]: f for f in result.reports["diagnose"]["findings"] if f["severity"] != "info"}
        if set(found) == set(expected) or time.monotonic() > deadline:
            break
    assert set(found) == set(expected)
    assert (result.code != 0, result.changed) == (bool(result.errors("diagnose")), 0)
    return found


@contextlib.contextmanager
def fault(node, cause, cure):
    node.run(cause)
    try:
        yield
    finally:
        node.run(cure)


def delete_pods(running, selection):
    running.kubectl("delete", "pods", "--grace-period=1", *selection)


def without_gpus(node):
    lab.wait_for(lambda: not node.allocatable(), "the GPUs to go", 40)


class TestOnAHostDriver:
    @pytest.fixture(scope="class")
    def running(self, start_lab):
        return start_lab("sxm", nodes=1)

    @pytest.fixture
    def node(self, running):
        node = running.node("gpu-1")
        lab.wait_for(node.allocatable, "the node to offer GPUs", 40)
        return node

    def test_the_incident(self, running, node):
        diagnosed([UNCOVERED])
        node.run("unattended-upgrade")
        try:
            delete_pods(running, PLUGIN)
            without_gpus(node)
            diagnosed(["driver-version-mismatch"], **CLUSTER_ALONE)
            mismatch = diagnosed(["driver-version-mismatch", UNCOVERED])["driver-version-mismatch"]
        finally:
            node.reboot()
            play("prepare")
        assert "A reboot cures it" in mismatch["summary"]
        assert (
            f"unattended-upgrades moved the driver from {HOST_DRIVER} to {SECURITY_DRIVER}" in mismatch["evidence"][1]
        )
        assert "plugin-crash-looping" in mismatch["symptoms"]
        diagnosed([])

    def test_independent_faults_of_the_host(self, node):
        spec = "kind: nvidia.com/gpu\ncontainerEdits:\n  mounts:\n  - hostPath: /usr/lib/libcuda.so.1.2\n"
        cause = f"""
            systemctl stop nvidia-fabricmanager
            touch /boot/vmlinuz-99.0.0-generic
            mkdir -p /etc/cdi && echo '{spec}' >/etc/cdi/nvidia.yaml
            echo 'Unattended-Upgrade::Package-Blacklist:: "*nvidia*";' >/etc/apt/apt.conf.d/99glob
            mv /usr/bin/nvidia-container-runtime /root
        """
        cure = """
            mv /root/nvidia-container-runtime /usr/bin
            rm /boot/vmlinuz-99.0.0-generic /etc/cdi/nvidia.yaml /etc/apt/apt.conf.d/99glob
            systemctl start nvidia-fabricmanager
        """
        with fault(node, cause, cure):
            expected = ["fabric-manager-stopped", "next-boot-no-driver", "unattended-upgrades-bad-pattern"]
            diagnosed([*expected, "runtime-binary-missing", "cdi-spec-stale"])

    def test_a_plugin_that_is_kept_off(self, running, node):
        running.kubectl("taint", "node", node.name, "team=ml:NoSchedule")
        try:
            delete_pods(running, PLUGIN)
            without_gpus(node)
            diagnosed(["plugin-kept-off-by-taint"])
            running.api.label(node.name, {"nvidia.com/gpu.present": None})
            diagnosed(["plugin-kept-off-by-label"])
        finally:
            running.kubectl("taint", "node", node.name, "team-")
            running.api.label(node.name, {"nvidia.com/gpu.present": "true"})

    def test_a_plugin_that_hangs_and_then_misses_the_kubelets_restart(self, running, node):
        path = "--output=jsonpath={.items[0].status.containerStatuses[0].containerID}"
        container = running.kubectl("get", "pods", *PLUGIN, path).stdout.rpartition("/")[2]
        signal = f"ctr --namespace k8s.io tasks kill --all --signal {{}} {container}"
        with fault(node, signal.format("STOP"), signal.format("CONT")):
            running.kubectl("scale", "deployment/gpu-workload", "--replicas=2")
            diagnosed(["pods-stuck"], gpu_diagnose_stuck_after=1)
            running.kubectl("scale", "deployment/gpu-workload", "--replicas=1")
            node.run("systemctl kill --signal=KILL kubelet; systemctl restart kubelet")
            without_gpus(node)
            diagnosed(["plugin-not-registered"])

    def test_two_plugins_and_the_survivor(self, running, node):
        manifest = f"--filename={SOURCE}/charts/static-plugin.yml"
        running.kubectl("apply", manifest)
        try:
            diagnosed(["two-plugins"])
        finally:
            running.kubectl("delete", "--cascade=foreground", manifest)
        diagnosed(["plugin-not-registered"])
        delete_pods(running, PLUGIN)

    def test_the_layers_go_one_by_one(self, running, node):
        node.run(f"""sed -i 's/default_runtime_name = .*/default_runtime_name = "runc"/' {CONFIG}""")
        node.run("systemctl restart containerd")
        running.helm("uninstall", "nvdp", "--namespace=nvidia-device-plugin")
        without_gpus(node)
        diagnosed(["plugin-missing"])
        running.kubectl("apply", f"--filename={SOURCE}/charts/static-plugin.yml")
        diagnosed(["runtime-handler-unreached"])
        diagnosed(["plugin-no-devices"], **CLUSTER_ALONE)
        node.run("apt-get purge --yes --autoremove nvidia-container-toolkit")
        diagnosed(["toolkit-missing"])
        node.run("apt-get purge --yes --autoremove nvidia-driver-570 nvidia-fabricmanager-570; update-initramfs -u")
        node.reboot()
        diagnosed(["gpu-bound-to-nouveau", "driver-missing"])


class TestUnderTheOperator:
    @pytest.fixture(scope="class")
    def running(self, start_lab):
        return start_lab("operator", nodes=1)

    def test_healthy(self, running):
        diagnosed([])
        diagnosed([], **CLUSTER_ALONE)

    def test_a_driver_pod_that_crashes(self, running):
        node = running.node("gpu-1")
        running.kubectl("scale", "deployment/gpu-workload", "--replicas=0")
        node.crash_driver(-1)
        delete_pods(running, DRIVER)
        try:
            found = diagnosed(["kernel-headers-unavailable"])  # what the stand-in says as it fails
            assert "driver-pod-failing" in found["kernel-headers-unavailable"]["symptoms"]
        finally:
            node.crash_driver(0)

    def test_a_forgotten_fence_and_a_stale_label(self, running):
        running.api.label("gpu-1", {"nvidia.com/gpu.deploy.operands": "false"})
        diagnosed(["fence-forgotten"])
        running.api.label(
            "gpu-1", {"nvidia.com/gpu.deploy.operands": None, "nvidia.com/gpu.deploy.driver": "pre-installed"}
        )
        diagnosed(["driver-pod-missing"])

    def test_a_driver_version_without_an_image(self, running):
        running.api.patch(
            "/apis/nvidia.com/v1/clusterpolicies/cluster-policy", {"spec": {"driver": {"version": "580.1"}}}
        )
        running.api.label("gpu-1", {"nvidia.com/gpu.deploy.driver": "true"})
        diagnosed(["driver-image-pull"])


@pytest.mark.scenarios
def test_host_packages_beside_the_operators_driver(start_lab):
    start_lab("competing", nodes=1)
    diagnosed(["driver-owners-compete"])


@pytest.mark.scenarios
@pytest.mark.parametrize(
    "scenario", sorted(set(lab.SCENARIOS) - {"bare", "blank", "clean", "competing", "operator", "sxm"})
)
def test_a_healthy_scenario_has_no_error_and_after_prepare_no_warning(start_lab, scenario):
    start_lab(scenario, nodes=1)
    play("diagnose")
    play("prepare")
    diagnosed([])
