"""Every starting point migrates and rolls back with its resources, while a waiting node goes on starting GPU pods."""

import json

import pytest

from lab import wait_for
from lab.guest.kube import is_ready
from support.observer import Observer
from support.operations import OWN_PLAYBOOK
from support.playbooks import Playbook, play
from support.state import assert_migrated, host_state, phase_of, whole_state

pytestmark = [pytest.mark.lab, pytest.mark.scenarios]

ADOPTED = "gpu-operator-1712345678"
STANDALONE = "nvidia-device-plugin/nvdp-nvidia-device-plugin"


def operator_values(cluster, release):
    return json.loads(cluster.helm("get", "values", release, "--namespace=gpu-operator", "--output=json").stdout)


def adopted(cluster, start):
    values = operator_values(cluster, ADOPTED)
    assert set(whole_state(cluster)["releases"]) == set(start["releases"])
    assert (values["mig"], values["nfd"]) == ({"strategy": "mixed"}, {"enabled": False})
    assert values["daemonsets"]["updateStrategy"] == "RollingUpdate"
    assert "dedicated" in {toleration["key"] for toleration in values["daemonsets"]["tolerations"]}


def nfd_stays(cluster, start):
    daemonsets = [name for name in whole_state(cluster)["daemonsets"] if name.startswith("nvidia-device-plugin/")]
    assert [name.endswith("worker") for name in daemonsets] == [True]
    assert operator_values(cluster, "gpu-operator")["nfd"] == {"enabled": False}


def module_options_carried(cluster, start):
    name = operator_values(cluster, "gpu-operator")["driver"]["kernelModuleConfig"]["name"]
    options = cluster.api.get(f"/api/v1/namespaces/gpu-operator/configmaps/{name}")["data"]["nvidia.conf"]
    assert "NVreg_RestrictProfilingToAdminUsers=0" in options
    assert not any("fabricmanager" in line for line in host_state(cluster.node("gpu-1")))


def static_plugin_gone(cluster, start):
    assert "kube-system/nvidia-device-plugin-daemonset" not in whole_state(cluster)["daemonsets"]


def runtime_class_still_serves(cluster, start):
    assert start["daemonsets"][STANDALONE]["template"]["spec"]["runtimeClassName"] == "nvidia"
    assert "GPU" in cluster.run_gpu_pod("gpu-1")


def no_smi_left(cluster, start):
    assert cluster.node("gpu-1").run("command -v nvidia-smi", check=False).returncode != 0


def driver_stays(cluster, start):
    assert any(line.startswith("nvidia-driver-570 ") for line in host_state(cluster.node("gpu-1")))


def layout_kept(cluster, start):
    assert cluster.node("gpu-1").get()["metadata"]["labels"]["nvidia.com/mig.config"].startswith("gpuops-")


def cdi_is_off(cluster, start):
    assert operator_values(cluster, "gpu-operator")["cdi"] == {"enabled": False}


PARTICULARS = {
    "containerd-1.6": cdi_is_off,
    "static-manifest": static_plugin_gone,
    "runtime-class": runtime_class_still_serves,
    "time-slicing": nfd_stays,
    "mig-mixed": layout_kept,
    "operator-host-driver": adopted,
    "operator-host-driver-cdi": adopted,
    "keep-driver": driver_stays,
    "sxm": module_options_carried,
    "runfile": no_smi_left,
}


@pytest.mark.slow
@pytest.mark.parametrize("scenario", PARTICULARS)
def test_migrates_and_rolls_back(start_lab, scenario):
    cluster = start_lab(scenario, nodes=2)
    cluster.node("gpu-1").run("systemctl disable mig-layout", check=False)  # so that its layout is hand-made
    start, (first, waiting) = whole_state(cluster), cluster.nodes

    with Observer(cluster) as seen:
        run = Playbook("migrate", gpu_confirm=True)
        for phase in ("drained", "handed-over"):
            run.wait_until(lambda phase=phase: phase_of(first) == phase, phase)
            assert "GPU" in cluster.run_gpu_pod(waiting.name, min(seen.before[waiting.name]))
        run.result()
    seen.assert_safe(limit=1)
    for node in cluster.nodes:
        driver = "570.172.08" if scenario == "keep-driver" else "580.126.20"
        assert_migrated(cluster, node, seen.before[node.name], driver)
    PARTICULARS[scenario](cluster, start)

    with Observer(cluster) as seen:
        play("rollback", gpu_confirm=True, gpu_max_unavailable=2)
    assert not seen.doubled
    assert whole_state(cluster) == start


@pytest.mark.slow
def test_the_example_playbook_keeps_time_slicing_and_changes_nothing_when_run_again(start_lab):
    cluster = start_lab("time-slicing", nodes=2)
    start = whole_state(cluster)

    with Observer(cluster) as seen:
        play(OWN_PLAYBOOK, gpu_confirm=True)
    seen.assert_safe(limit=1)
    assert seen.before == {"gpu-1": {"nvidia.com/gpu": 16}, "gpu-2": {"nvidia.com/gpu": 8}}
    for node in cluster.nodes:
        assert_migrated(cluster, node, seen.before[node.name])
    nfd_stays(cluster, start)

    migrated = whole_state(cluster)
    assert (play(OWN_PLAYBOOK, gpu_confirm=True).changed, whole_state(cluster)) == (0, migrated)


@pytest.mark.slow
def test_host_packages_beside_the_operators_driver_are_cleaned_again(start_lab):
    cluster = start_lab("competing", nodes=2)

    with Observer(cluster) as seen:
        result = play("migrate", gpu_confirm=True)

    seen.assert_safe(limit=1)
    assert result.statuses("plan") == {"gpu-1": "clean-again", "gpu-2": "clean-again"}
    for node in cluster.nodes:
        assert_migrated(cluster, node)
        assert not [line for line in host_state(node) if line.startswith(("nvidia-", "libnvidia-"))]


@pytest.mark.slow
def test_debians_real_packages_go_and_nothing_else(start_lab):
    cluster = start_lab("debian", nodes=1)
    node = cluster.node("gpu-1")

    def packages():
        listed = node.run("dpkg-query -W -f '${Package} ${source:Package}\\n'").stdout
        return dict(line.split() for line in listed.splitlines())

    before = packages()
    play("migrate", gpu_confirm=True)
    after = packages()

    assert_migrated(cluster, node)
    removed = {name: source for name, source in before.items() if name not in after}
    assert {"nvidia-driver", "libcuda1", "firmware-nvidia-gsp"} <= set(removed)
    assert [name for name, source in removed.items() if "nvidia" not in source + name and "glx" not in source] == []
    assert [name for name, source in after.items() if source == "nvidia-graphics-drivers"] == []
    assert set(after) <= set(before)


@pytest.mark.slow
def test_a_waiting_node_outlives_a_new_plugin_pod_and_a_rollback_keeps_later_values(start_lab):
    cluster = start_lab("operator-host-driver-cdi", nodes=2)
    adopted_values = operator_values(cluster, ADOPTED)
    play("migrate", "--limit=gpu-1", gpu_confirm=True)

    pods = "/api/v1/namespaces/gpu-operator/pods?fieldSelector=spec.nodeName=gpu-2"
    pods += "&labelSelector=app=nvidia-device-plugin-daemonset"
    (old,) = cluster.api.items(pods)
    cluster.api.call("DELETE", pods)
    wait_for(
        lambda: any(
            is_ready(pod) and pod["metadata"]["uid"] != old["metadata"]["uid"] for pod in cluster.api.items(pods)
        ),
        "a new pod",
    )
    hook = "/usr/local/nvidia/toolkit/nvidia-cdi-hook"
    wait_for(lambda: hook in cluster.node("gpu-2").run("cat /var/run/cdi/*", check=False).stdout, "its CDI spec")
    play("verify", "--limit=gpu-2")

    play("migrate", gpu_confirm=True)
    later = {"dcgmExporter": {"enabled": False}}
    play("install", gpu_confirm=True, gpu_operator_values=later)
    play("rollback", gpu_confirm=True, gpu_max_unavailable=2)
    assert operator_values(cluster, ADOPTED) == {**adopted_values, **later}
