"""The playbooks that change hosts, on simulated hosts and a real control plane."""

import json

import pytest

import lab
from support.observer import Observer
from support.playbooks import TIMEOUT
from support.simulated_cluster import LABELS, SimulatedCluster
from support.simulated_host import CONFIG

VERSION = "580.126.20"
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/nvdp-nvidia-device-plugin-role"


@pytest.mark.parametrize(("nodes", "limit"), [(2, 2), pytest.param(200, 20, marks=pytest.mark.slow)])
def test_a_fleet_is_migrated_and_rolled_back(tmp_path, nodes, limit):
    with SimulatedCluster(tmp_path, nodes, hosts="standalone") as cluster:
        with_gfd = ("--namespace=nvidia-device-plugin", "--set=gfd.enabled=true")  # its release then stays, for NFD
        cluster.client("helm", "upgrade", "nvdp", cluster.plugin_chart, *with_gfd, "--wait")
        rights = cluster.api.get(ROLE)["rules"]
        hosts = list(map(cluster.host, cluster.names))
        start = [(host.state, host.path(CONFIG).read_text()) for host in hosts]
        settings = {"gpu_confirm": True, "gpu_driver_version": VERSION, "gpu_max_unavailable": limit}

        def play(name):
            return cluster.start_playbook(name, **settings).result(timeout=TIMEOUT + 10 * nodes)

        with Observer(cluster) as seen:
            first, second, *_ = play("migrate").reports["migrate"]["nodes"]
            assert first["timeline"]["in-service"] <= second["timeline"]["cordoned"]
            assert cluster.versions() == [VERSION] * nodes
            assert not any(host.state.loaded or host.has_toolkit for host in hosts)
            assert [host.steps.count(("reboot", True)) for host in hosts] == [2] + [1] * (nodes - 1)
            play("rollback")

        seen.assert_safe(limit)
        assert [(host.state, host.path(CONFIG).read_text()) for host in hosts] == start
        assert (cluster.serving(), cluster.api.get(ROLE)["rules"]) == (cluster.names, rights)
        assert all(cordoned for host in hosts for _step, cordoned in host.steps)


@pytest.fixture
def cluster(tmp_path):
    with SimulatedCluster(tmp_path, nodes=1, hosts="standalone") as cluster:
        yield cluster


def migrate_until(cluster, module):
    cluster.host("gpu-1").pause_before(module)
    run = cluster.start_playbook("migrate", gpu_confirm=True, gpu_driver_version=VERSION)
    run.wait_until(lambda: cluster.host("gpu-1").paused, module)
    return run


@pytest.mark.slow
def test_a_migration_that_wakes_after_its_rollback_purges_nothing(cluster):
    host, run = cluster.host("gpu-1"), migrate_until(cluster, "nvidia_driver_purge")
    cluster.expire_lease()
    cluster.play("rollback", gpu_confirm=True)
    before = host.contents()

    host.resume()

    assert "turn on the host has ended" in run.result(succeeds=False).output
    assert (host.contents(), host.driver_works, cluster.serving()) == (before, True, ["gpu-1"])


@pytest.mark.parametrize("interference", ["uncordon", pytest.param("register anew", marks=pytest.mark.slow)])
def test_a_node_that_is_opened_during_its_turn_is_not_purged(cluster, interference):
    host, run = cluster.host("gpu-1"), migrate_until(cluster, "container_runtime_step")
    if interference == "uncordon":
        cluster.cordon("gpu-1", False)
        cluster.client("kubectl", "run", "notebook", "--image=a", '--overrides={"spec": {"nodeName": "gpu-1"}}')
    else:
        cluster.register_anew("gpu-1")

    host.resume()

    result = run.result(succeeds=False)
    assert result.errors("migrate") == {"node-failed"}
    assert (cluster.cordoned(), host.driver_works, host.has_toolkit) == (["gpu-1"], True, True)
    assert "nvdp" in cluster.client("helm", "list", "--all-namespaces")
    if interference != "uncordon":
        assert_rolls_back(cluster)


@pytest.mark.slow
def test_a_rollback_whose_last_node_is_deleted_keeps_the_record(cluster):
    cluster.play("migrate", gpu_confirm=True, gpu_driver_version=VERSION)
    host = cluster.host("gpu-1")
    host.pause_before("nvidia_driver_snapshot")
    run = cluster.start_playbook("rollback", gpu_confirm=True)
    run.wait_until(lambda: host.paused, "the restore")
    cluster.client("kubectl", "delete", "node", "gpu-1")

    host.resume()

    assert run.result(succeeds=False).errors("rollback") == {"node-failed"}
    assert "gpuops-nvidia-record" in cluster.client("kubectl", "get", "secrets", "--namespace=kube-system")


def assert_rolls_back(cluster):
    assert cluster.play("rollback", gpu_confirm=True).statuses("rollback") == {"gpu-1": "rolled-back"}
    host = cluster.host("gpu-1")
    assert (cluster.cordoned(), host.driver_works, host.default_is_toolkit) == ([], True, True)
    assert LABELS.items() <= cluster.node("gpu-1")["metadata"]["labels"].items(), "the plugin selects by these"
    assert cluster.serving() == ["gpu-1"]


@pytest.mark.slow
def test_a_migrated_host_whose_node_has_lost_its_record_is_rolled_back(cluster):
    cluster.play("migrate", gpu_confirm=True, gpu_driver_version=VERSION)
    cluster.register_anew("gpu-1")
    assert_rolls_back(cluster)


@pytest.mark.slow
def test_a_node_that_has_lost_its_record_must_offer_what_the_user_expects(cluster):
    cluster.play("migrate", gpu_confirm=True, gpu_driver_version=VERSION)
    cluster.register_anew("gpu-1")
    expecting = {"gpu_expected_resources": {"nvidia.com/gpu": 8}, "gpu_operator_resource_timeout": 10}

    result = cluster.play("rollback", gpu_confirm=True, succeeds=False, **expecting)

    assert "should offer nvidia.com/gpu=8" in result.output
    assert cluster.cordoned() == ["gpu-1"]


@pytest.mark.slow
def test_a_snapshot_is_not_discarded_on_the_word_of_another_cluster(cluster):
    cluster.play("migrate", gpu_confirm=True, gpu_driver_version=VERSION)
    cluster.host("gpu-1").change(facts={"boot_id": "of-a-host-elsewhere"})
    result = cluster.play("discard_snapshots", gpu_confirm=True, succeeds=False)
    assert result.errors("discard_snapshots") == {"host-is-not-its-node"}
    assert cluster.host("gpu-1").state.snapshot


@pytest.mark.slow
def test_the_driver_is_not_upgraded_in_an_open_migration(cluster):
    cluster.add_node()
    cluster.play("migrate", "--limit=gpu-1", gpu_confirm=True, gpu_driver_version=VERSION)
    result = cluster.play("upgrade_driver", gpu_confirm=True, gpu_driver_version="580.105.08", succeeds=False)
    assert "needs-migration" in result.errors("upgrade_driver")
    assert cluster.values()["driver"]["version"] == VERSION


def test_ctrl_c_in_the_wait_for_jobs_releases_the_node(cluster):
    job = '--overrides={"spec": {"nodeName": "gpu-1"}}'
    cluster.client("kubectl", "run", "training", "--image=a", "--labels=job=long", job)
    patient = {"gpu_wait_for_jobs": "job=long"}
    run = cluster.start_playbook("migrate", gpu_confirm=True, gpu_driver_version=VERSION, **patient)
    run.wait_until(lambda: "waiting for default/training" in run.output, "the wait")
    assert cluster.cordoned() == ["gpu-1"]

    run.interrupt()

    run.result(succeeds=False)
    lab.wait_for(lambda: not cluster.cordoned(), "the release", 30)
    assert cluster.host("gpu-1").state.snapshot and not cluster.host("gpu-1").state.kernel_paused


@pytest.mark.slow
def test_a_repair_outlasts_a_mirror_a_lost_host_and_a_lost_snapshot(cluster):
    host, move = cluster.host("gpu-1"), {"gpu_confirm": True, "gpu_host_driver_version": "570.195.03"}
    host.change(mirror_down=True)
    with Observer(cluster) as seen:
        assert "apt cannot download" in cluster.play("repair", succeeds=False, **move).output
    assert not seen.ever_cordoned

    host.change(mirror_down=False)
    host.pause_before("nvidia_driver_repair")
    run = cluster.start_playbook("repair", **move)
    run.wait_until(lambda: host.paused, "the change of version")
    host.pause_before("nvidia_driver_repair")  # its proof, after the reboot
    host.resume()
    run.wait_until(lambda: host.state.loaded == move["gpu_host_driver_version"] and host.paused, "the proof")
    host.change(unreachable=True)
    host.resume()
    (failure,) = run.result(succeeds=False).reports["repair"]["findings"]
    assert (failure["id"], cluster.cordoned()) == ("node-failed", ["gpu-1"])

    host.change(unreachable=False, snapshot=None)
    assert cluster.play("repair", gpu_confirm=True, gpu_repair_rollback=True).statuses("repair") == {
        "gpu-1": "repaired"
    }
    assert (cluster.cordoned(), cluster.serving()) == ([], ["gpu-1"])


def test_a_snapshot_goes_only_once_its_node_is_proven(cluster):
    host = cluster.host("gpu-1")
    host.change(facts={"snapshot": {"format": 1}, "snapshot_paths": ["/var/lib/gpuops-nvidia/snapshot"]})
    host.set_toolkit(False)  # its runtime's default is gone, so no pod starts
    refused = cluster.play("discard_snapshots", gpu_confirm=True, gpu_operator_timeout=2, succeeds=False)
    assert refused.errors("discard_snapshots") == {"snapshot-node-unproven"}

    host.set_toolkit(True)
    misspelt = cluster.play("discard_snapshots", gpu_confirm=True, gpu_skip_nodes="gpu-01", succeeds=False)
    assert misspelt.errors("discard_snapshots") == {"skip-node-unknown"}
    assert cluster.play("discard_snapshots", gpu_confirm=True).statuses("discard_snapshots") == {"gpu-1": "discarded"}
    host.change(facts={"snapshot_paths": ["/var/lib/gpuops-nvidia/snapshot"]})  # it has lost its manifest
    assert cluster.play("discard_snapshots", gpu_confirm=True).statuses("discard_snapshots") == {"gpu-1": "discarded"}


def test_a_node_without_a_cure_fails_the_repair_and_holds_no_other_up(cluster):
    cluster.add_node()
    lab.wait_for(lambda: cluster.serving() == cluster.names, "the new node")
    cluster.host("gpu-1").change(facts={"smi__status": "inforom-corrupt"})
    cluster.host("gpu-2").change(installed="570.195.03")
    result = cluster.play("repair", gpu_confirm=True, succeeds=False)
    assert result.errors("repair") == {"repair-has-no-cure"}
    assert result.statuses("repair") == {"gpu-1": "skipped", "gpu-2": "repaired"}


@pytest.mark.slow
def test_a_node_without_a_host_driver_is_seen_to_serve(cluster):
    cluster.add_node()
    cluster.host("gpu-2").change(installed=None, loaded=None, facts={"smi__status": "absent"})
    cluster.host("gpu-2").write(CONFIG, "version = 2\n")
    cluster.host("gpu-2").set_toolkit(False)
    lab.wait_for(lambda: cluster.serving() == ["gpu-1"], "the new node to lose its GPUs")
    alone = cluster.play("migrate", "--limit=gpu-2", gpu_confirm=True, gpu_driver_version=VERSION, succeeds=False)
    assert alone.errors("migrate") == {"node-not-done"}
    assert "serves under the operator" in cluster.play("migrate", gpu_confirm=True, gpu_driver_version=VERSION).output
    assert cluster.versions() == [VERSION] * 2


@pytest.mark.slow
def test_the_standalone_plugin_is_proven_with_the_count_of_its_new_config(cluster):
    for replicas in (4, 2):
        config = json.dumps(
            {"version": "v1", "sharing": {"timeSlicing": {"resources": [{"name": "gpu", "replicas": replicas}]}}}
        )
        result = cluster.play("device_plugin", device_plugin_values={"config": {"default": "a", "map": {"a": config}}})
        assert result.reports["device_plugin"]["nodes"][0]["resources_after"] == {"nvidia.com/gpu": 4 * replicas}
