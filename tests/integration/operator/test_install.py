"""install on a real control plane with real Helm. The nodes are simulated, the controller is a stand-in."""

import json

import pytest

import lab
from support.observer import Observer
from support.simulated_cluster import SimulatedCluster

DRIVER = "580.105.08"
PASSWORD = "correct-horse"
SETTINGS = {
    "gpu_driver_version": DRIVER,
    "gpu_operator_proxy": {"https_proxy": f"http://user:{PASSWORD}@proxy.example.test:3128"},
    "gpu_operator_values": {"fabricManager": {"enabled": True}},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes=2) as cluster:
        yield cluster


@pytest.fixture
def installed(cluster):
    if not cluster.driver_pods():
        cluster.play("install", **SETTINGS)
    return cluster


def uids(cluster, app):
    return {pod["metadata"]["uid"] for pod in cluster.api.items(f"/api/v1/pods?labelSelector=app={app}")}


def test_check_mode_shows_the_values_without_secrets_and_changes_nothing(cluster):
    result = cluster.play("install", "--check", "--diff", "-vvv", **SETTINGS)
    assert result.changed == 1
    assert f"+  version: {DRIVER}" in result.output
    assert "value-unknown" in result.findings("install")
    assert "starts Fabric Manager by itself" in " ".join(result.output.split())
    assert PASSWORD not in result.output + str(result.reports)
    assert "gpu-operator" not in {space["metadata"]["name"] for space in cluster.api.items("/api/v1/namespaces")}


def test_the_answer_no_stops_even_a_first_install_after_its_plan(cluster):
    assert "Nothing was changed" in cluster.play("install", gpu_confirm="false", **SETTINGS).output
    assert "gpu-operator" not in {space["metadata"]["name"] for space in cluster.api.items("/api/v1/namespaces")}


def test_it_waits_for_the_nodes_and_a_second_run_changes_nothing(cluster):
    cluster.set_fault("gpu-2", stalls=DRIVER)
    running = cluster.start_playbook("install", **SETTINGS)
    running.wait_until(lambda: "gpu-2: waiting until it serves" in running.output, "its wait")
    running.wait_until(lambda: cluster.versions() == [DRIVER, None], "the first node")
    cluster.set_fault("gpu-2", stalls=None)
    assert set(running.result().statuses("install").values()) == {"serving"}
    cluster.assert_at_rest(DRIVER, DRIVER)
    assert cluster.play("install", **SETTINGS).changed == 0


@pytest.mark.slow
def test_a_chart_upgrade_takes_the_nodes_in_turn_and_keeps_the_driver(installed):
    values, pods = installed.values(), installed.driver_pods()
    newer = {"gpu_operator_chart": str(installed.charts["v26.7.0"]), "gpu_operator_chart_version": "26.7.0"}
    planned = installed.play("install", **newer)
    assert "drivers-restart" in planned.findings("install")
    assert installed.driver_pods() == pods
    with Observer(installed) as observer:
        installed.play("install", gpu_confirm=True, **newer)
    observer.assert_safe()
    installed.assert_at_rest(DRIVER, DRIVER)
    assert not set(pods.values()) & set(installed.driver_pods().values())
    assert installed.values() == values
    crd = installed.api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nvidiadrivers.nvidia.com")
    assert (
        "upgradePolicy" in crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    )


def change(cluster, values, *arguments, **options):
    release = "v26.7.0" if "v26.7.0" in cluster.client("helm", "list", "--all-namespaces") else "v26.3.3"
    chart = str(cluster.charts[release])
    return cluster.play(
        "install", *arguments, gpu_confirm=True, gpu_operator_chart=chart, gpu_operator_values=values, **options
    )


@pytest.mark.slow
def test_a_change_to_the_plugin_restarts_it_in_turn_and_no_driver(installed):
    drivers, plugins = installed.driver_pods(), uids(installed, "nvidia-device-plugin-daemonset")
    values = {"devicePlugin": {"env": [{"name": "DEVICE_ID_STRATEGY", "value": "index"}]}}
    with Observer(installed) as observer:
        change(installed, values, "--limit=gpu-1")
        assert len(plugins & uids(installed, "nvidia-device-plugin-daemonset")) == 1
        assert change(installed, values).statuses("install") == {"gpu-2": "restarted", "gpu-1": "unchanged"}
    observer.assert_safe()
    installed.assert_at_rest(DRIVER, DRIVER)
    assert installed.driver_pods() == drivers
    assert not plugins & uids(installed, "nvidia-device-plugin-daemonset")
    assert "daemonsets" not in installed.values()


@pytest.mark.slow
def test_a_new_config_alone_restarts_the_plugin_in_turn(installed):
    def sharing(replicas):
        sliced = {"resources": [{"name": "nvidia.com/gpu", "replicas": replicas}]}
        text = json.dumps({"version": "v1", "sharing": {"timeSlicing": sliced}})
        return {"devicePlugin": {"config": {"create": True, "name": "sharing", "default": "a", "data": {"a": text}}}}

    change(installed, sharing(4))
    plugins = uids(installed, "nvidia-device-plugin-daemonset")
    change(installed, sharing(8), "--limit=gpu-1")
    assert len(plugins & uids(installed, "nvidia-device-plugin-daemonset")) == 1
    assert change(installed, sharing(8)).statuses("install") == {"gpu-2": "restarted", "gpu-1": "unchanged"}
    assert not plugins & uids(installed, "nvidia-device-plugin-daemonset")
    installed.assert_at_rest(DRIVER, DRIVER)

    change(installed, sharing(2), "--limit=gpu-2")  # the hold on gpu-1 records its devices
    installed.set_fault("gpu-1", offers="1")
    assert (
        "should offer nvidia.com/gpu=8"
        in change(installed, sharing(2), gpu_operator_resource_timeout=8, succeeds=False).output
    )
    installed.set_fault("gpu-1", offers=None)
    rows = change(installed, sharing(2)).reports["install"]["nodes"]
    assert [row["resources_after"] for row in rows] == [{"nvidia.com/gpu": 8}] * 2


@pytest.mark.slow
def test_a_patch_that_helm_would_set_back_is_refused_until_the_values_have_it(installed):
    patch = '{"spec": {"mig": {"strategy": "mixed"}}}'
    installed.client("kubectl", "patch", "clusterpolicy", "cluster-policy", "--type=merge", "--patch", patch)
    values = installed.values()
    refused = change(installed, {"driver": {"version": "580.126.20"}}, succeeds=False)
    assert (refused.errors("install"), installed.values()) == ({"patch-would-be-lost"}, values)
    change(installed, {"mig": {"strategy": "mixed"}})
    installed.assert_at_rest(DRIVER, DRIVER)


@pytest.mark.slow
def test_without_the_upgrade_controller_it_restarts_the_drivers_itself(installed):
    drivers = installed.driver_pods()
    with Observer(installed) as observer:
        change(installed, {"driver": {"upgradePolicy": {"autoUpgrade": False}}})
    observer.assert_safe()
    installed.assert_at_rest(DRIVER, DRIVER)
    assert not set(drivers.values()) & set(installed.driver_pods().values())
    lab.wait_for(lambda: installed.state("gpu-1") is None, "the controller to be off")
