"""Other starting points and changes under an owner."""

import contextlib
import json

import pytest
import yaml

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.paths import CLUSTER_POLICIES, NVIDIA_DRIVERS
from lab.images import REPOSITORY
from lab.machine import SOURCE
from lab.owner import Owner
from support.git import ASKED, EXTRAS, OPERATOR, PLUGIN, Repository
from support.observer import Observer, resources_of
from support.operations import NEW, OLD, group, time_slicing
from support.simulated_cluster import SimulatedCluster
from support.simulated_host import DRIVER

pytestmark = pytest.mark.slow

SECRET = "correct-horse"
WAITING = {"gpu_confirm": True, "gpu_gitops_timeout": 120}
RUNNING = {"driver": {"repository": REPOSITORY, "version": OLD, "env": [{"name": "NGC", "value": SECRET}]}}


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(kind, operator=None, **options):
            cluster = stack.enter_context(SimulatedCluster(tmp_path, 2, **options))
            owner = stack.enter_context(Owner(kind, tmp_path / "git", tmp_path / "kubeconfig"))
            cluster.git = Repository(owner, tmp_path / "git", cluster.charts[cluster.release], cluster.plugin_chart)
            if operator:
                with owner.commit():
                    cluster.git.add_operator(operator)
                owner.wait()
                lab.wait_for(lambda: cluster.serving() == cluster.names, "the nodes to serve")
            return cluster

        yield start


def follow(cluster, playbook, commits, coming=(), **variables):
    before = cluster.git.commits
    with Observer(cluster, coming) as seen:
        result = cluster.git.follow(cluster.start_playbook(playbook, **WAITING, **variables))
    seen.assert_safe(limit=1)
    cluster.git.assert_in_line()
    assert cluster.git.commits - before == commits
    return result


def overlay(cluster):
    return yaml.safe_load((cluster.git.folder / OPERATOR / "gitops-values.yaml").read_text())


def test_the_file_is_only_our_difference_and_no_secret_is_written_or_shown(start):
    cluster = start("flux", RUNNING)
    result = follow(cluster, "upgrade_driver", 1, gpu_driver_version=NEW)
    assert overlay(cluster) == {"driver": {"version": NEW}} and SECRET not in result.output

    proxy = {"gpu_operator_proxy": {"no_proxy": "example.org"}, "gpu_confirm": True}
    run = cluster.start_playbook("install", "-v", **proxy)
    assert run.result(succeeds=False).errors("install") == {"gitops-pending"}
    assert SECRET not in run.output + "".join(path.read_text() for path in run.folder.glob("reports/*.*"))
    with pytest.raises(yaml.YAMLError):
        yaml.safe_load((run.folder / "reports/gitops-values.yaml").read_text())

    cluster.git.do_as_asked(run, secret=SECRET)
    assert set(
        follow(cluster, "install", 0, gpu_operator_proxy=proxy["gpu_operator_proxy"]).statuses("install").values()
    ) == {"upgraded"}
    cluster.assert_at_rest(NEW, NEW)


def test_a_change_that_was_merged_before_the_run_is_joined(start):
    cluster = start("helmchart", RUNNING)
    with cluster.git.owner.commit():
        cluster.git.write(OPERATOR, "gitops-values.yaml", {"driver": {"version": NEW}})
    cluster.git.owner.wait()
    lab.wait_for(cluster.cordoned, "the operator's own upgrade")
    cluster.play("upgrade_driver", gpu_confirm=True, gpu_driver_version=NEW)
    cluster.assert_at_rest(NEW, NEW)


def test_a_new_chart_and_time_slicing_take_one_commit_each_and_each_file_may_replace_the_last(start):
    cluster = start("argo-cd-2", RUNNING, release="v25.10.1")
    cluster.git.operator_chart = chart = cluster.charts["v26.3.3"]
    config = {"create": True, "name": "shared", "default": "default"}
    config["data"] = time_slicing(2)["device_plugin_values"]["config"]["map"]
    settings = {"gpu_operator_values": {"devicePlugin": {"config": config}}}
    follow(cluster, "install", 1, [{"nvidia.com/gpu": 8}], **settings)
    assert follow(cluster, "install", 0, **settings).changed == 0

    follow(cluster, "install", 1, gpu_operator_chart=str(chart), gpu_operator_chart_version="v26.3.3")
    assert overlay(cluster)["devicePlugin"]["config"] == config and SECRET not in json.dumps(overlay(cluster))
    assert [resources_of(cluster.node(name)) for name in cluster.names] == [{"nvidia.com/gpu": 8}] * 2
    cluster.assert_at_rest(OLD, OLD)


def test_groups_lie_beside_the_values_and_are_upgraded_and_renamed_in_git(start):
    cluster = start("argo-cd-3", RUNNING, release="v26.7.0")
    run = cluster.start_playbook("driver_groups", gpu_confirm=True, **group(OLD))
    run.result(succeeds=False)
    cluster.git.do_as_asked(run, secret=SECRET)
    follow(cluster, "driver_groups", 0, **group(OLD))
    follow(cluster, "upgrade_driver", 1, gpu_driver_version=NEW)
    cluster.assert_at_rest(NEW, NEW)

    run = cluster.start_playbook("driver_groups", gpu_confirm=True, **group(NEW, "new"))
    run.result(succeeds=False)
    cluster.git.do_as_asked(run, secret=SECRET)
    follow(cluster, "driver_groups", 0, **group(NEW, "new"))
    assert [path.name for path in (cluster.git.folder / EXTRAS).glob("gitops-*")] == ["gitops-nvidiadriver-new.yaml"]
    cluster.assert_at_rest(NEW, NEW)


def test_an_operator_over_host_drivers_is_migrated_and_rolled_back_by_runs_that_do_not_wait(start):
    cluster = start("argo-cd-3", hosts="standalone")
    cluster.client("helm", "uninstall", "nvdp", "--namespace=nvidia-device-plugin")
    lab.wait_for(lambda: not cluster.serving(), "the plugin to go")
    with cluster.git.owner.commit():
        cluster.git.add_operator({part: {"enabled": False} for part in ("driver", "toolkit", "cdi")})
    lab.wait_for(lambda: cluster.serving() == cluster.names, "the nodes to serve")

    for playbook, commits in (("migrate", 2), ("rollback", 1)):
        for _ in range(commits):
            run = cluster.start_playbook(playbook, gpu_confirm=True, gpu_driver_version=OLD)
            assert run.result(succeeds=False).errors(playbook) == {"gitops-pending"}
            cluster.git.do_as_asked(run)
        cluster.play(playbook, gpu_confirm=True, gpu_driver_version=OLD)
        assert overlay(cluster)["driver"]["enabled"] == (playbook == "migrate")
        assert overlay(cluster)["daemonsets"] == {"updateStrategy": "RollingUpdate"}
        cluster.git.assert_in_line()
    assert ([cluster.host(name).state.loaded for name in cluster.names], cluster.held()) == ([DRIVER] * 2, [])


def test_no_host_is_purged_once_the_first_commit_is_taken_back(start):
    cluster = start("flux", hosts="standalone")
    cluster.git.adopt_plugin()
    run = cluster.start_playbook("migrate", gpu_driver_version=OLD, **WAITING)
    run.wait_until(lambda: "ready for your commit" in run.output, "the request")
    cluster.host("gpu-1").pause_before("nvidia_driver_snapshot")
    cluster.git.do_as_asked(run)
    run.wait_until(lambda: cluster.host("gpu-1").paused, "the first drain")
    with cluster.git.owner.commit():
        cluster.git.write(OPERATOR, "gitops-values.yaml", {"driver": {"enabled": False}})
    cluster.git.owner.wait()
    cluster.host("gpu-1").resume()

    assert "gitops-reverted" in run.result(succeeds=False).errors("migrate")
    assert [cluster.host(name).state.loaded for name in cluster.names] == [DRIVER] * 2
    assert (cluster.serving(), cluster.cordoned()) == (["gpu-2"], ["gpu-1"])
    follow(cluster, "rollback", 1)
    assert (cluster.serving(), cluster.held()) == (cluster.names, [])


def test_a_plugin_from_a_manifest_gets_a_patch(start):
    cluster = start("flux", hosts="standalone")
    cluster.client("helm", "uninstall", "nvdp", "--namespace=nvidia-device-plugin")
    lab.wait_for(lambda: not cluster.serving(), "the plugin to go")
    manifest = (SOURCE / "charts/static-plugin.yml").read_text()
    with cluster.git.owner.commit():
        cluster.git.write(PLUGIN, "app.yaml", {"namespace": "kube-system"})
        cluster.git.write(PLUGIN, "plugin.yaml", manifest)
    lab.wait_for(lambda: cluster.serving() == cluster.names, "the nodes to serve")

    follow(cluster, "migrate", 2, gpu_driver_version=OLD)
    follow(cluster, "rollback", 2)
    restored = yaml.safe_load((cluster.git.folder / PLUGIN / "plugin.yaml").read_text())
    assert restored["spec"]["template"] == yaml.safe_load(manifest)["spec"]["template"]


@pytest.mark.parametrize("kind", ["argo-cd-3", "flux", "helmchart"])
def test_a_release_by_helm_is_handed_over_with_no_restart_of_a_driver(start, kind):
    cluster = start(kind)
    cluster.play("install", gpu_driver_version=OLD)
    pods = cluster.driver_pods()
    with cluster.git.owner.commit():
        cluster.git.add_operator(cluster.values(), releaseName="gpu-operator", storageNamespace="gpu-operator")
    cluster.git.owner.wait()
    if kind == "argo-cd-3":
        assert "tracking-id" not in json.dumps(cluster.api.items(CLUSTER_POLICIES)), "it found nothing to sync"

    assert follow(cluster, "install", 0, gpu_driver_version=OLD).changed == 0
    assert cluster.driver_pods() == pods
    follow(cluster, "upgrade_driver", 1, gpu_driver_version=NEW)
    cluster.assert_at_rest(NEW, NEW)


def test_an_argo_cd_that_the_plan_cannot_see_stops_the_run_and_the_next_one_goes_through_git(start):
    cluster = start("argo-cd-3", hosts="standalone")
    cluster.git.adopt_plugin()
    application = f"/apis/argoproj.io/v1alpha1/namespaces/argocd/applications/{PLUGIN}"
    cluster.git.owner.pause(PLUGIN, True)  # until its next look at the cluster
    cluster.api.patch(application, {"spec": {"destination": {"server": None, "name": "production"}}})
    cluster.host("gpu-1").pause_before("nvidia_driver_snapshot")
    run = cluster.start_playbook("migrate", gpu_driver_version=OLD, **WAITING)
    run.wait_until(lambda: cluster.host("gpu-1").paused, "the first turn")
    cluster.git.owner.pause(PLUGIN, False)
    lab.wait_for(lambda: cluster.git.owner.healed, "the revert")
    cluster.host("gpu-1").resume()

    assert "gitops-reverted" in run.result(succeeds=False).errors("migrate")
    assert [cluster.host(name).state.loaded for name in cluster.names] == [DRIVER] * 2
    cluster.git.owner.healed.clear()
    follow(cluster, "migrate", 2, gpu_driver_version=OLD)
    assert (cluster.versions(), cluster.plugins()) == ([OLD, OLD], {})


def test_a_value_that_no_policy_shows_is_awaited_and_outlives_a_request_that_was_never_merged(start):
    config = {
        "create": True,
        "name": "shared",
        "default": "default",
        "data": time_slicing(2)["device_plugin_values"]["config"]["map"],
    }
    cluster = start(
        "argo-cd-3", {**RUNNING, "devicePlugin": {"config": config}, "operator": {"repository": "nvcr.io/own"}}
    )
    tolerations = {"operator": {"tolerations": [{"key": "infra", "operator": "Exists"}]}}
    follow(cluster, "install", 1, gpu_operator_values=tolerations)

    the_default = {"operator": {"repository": "nvcr.io/nvidia"}}
    for values in ({"devicePlugin": {"config": {"data": {"other": "version: v1"}}}}, the_default, the_default):
        run = cluster.start_playbook("install", gpu_confirm=True, gpu_operator_values=values)
        assert run.result(succeeds=False).errors("install") == {"gitops-pending"}
    asked = yaml.safe_load((run.folder / "reports/gitops-values.yaml").read_text())
    assert asked["operator"] == {**tolerations["operator"], **the_default["operator"]}
    assert "config" not in asked["devicePlugin"]


def test_a_release_that_runs_the_clusters_nfd_stays_and_a_lost_operator_fails_the_finish(start):
    cluster = start("argo-cd-3", hosts="standalone")
    cluster.git.adopt_plugin({"gfd": {"enabled": True}})
    run = cluster.start_playbook("migrate", gpu_driver_version=OLD, gpu_confirm=True, gpu_gitops_timeout=20)
    run.wait_until(lambda: ASKED in run.output, "the first request")
    cluster.git.do_as_asked(run)
    run.wait_until(lambda: run.output.count(ASKED) == 2, "the second request")
    run.freeze()
    cluster.git.do_as_asked(run)
    assert overlay(cluster)["nfd"] == {"enabled": False}
    assert cluster.api.items("/apis/apps/v1/namespaces/nvidia-device-plugin/daemonsets")
    with cluster.git.owner.commit():
        cluster.git.write(OPERATOR, "gitops-values.yaml", {"driver": {"enabled": False}})
    cluster.git.owner.wait()
    run.thaw()

    result = run.result(succeeds=False)
    assert result.errors("migrate") == {"gitops-reverted"} and "spec.driver.enabled" in result.output


def test_module_options_and_the_level_of_an_owned_namespace_come_with_the_first_commit(start):
    cluster = start("flux", hosts="standalone")
    option = "NVreg_EnableGpuFirmware=0"
    for name in cluster.names:
        cluster.host(name).change(facts={"module_options": {"nvidia": [option]}})
    with cluster.git.owner.commit():
        cluster.git.write("base", "app.yaml", {"namespace": "kube-system"})
        cluster.git.write(
            "base", "namespace.yaml", {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OPERATOR}}
        )
    cluster.git.adopt_plugin()

    follow(cluster, "migrate", 2, gpu_driver_version=OLD)
    namespace = cluster.api.get(f"/api/v1/namespaces/{OPERATOR}")
    name = overlay(cluster)["driver"]["kernelModuleConfig"]["name"]
    config = cluster.api.get(f"/api/v1/namespaces/{OPERATOR}/configmaps/{name}")
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged"
    assert config["data"] == {"nvidia.conf": f"{option}\n"}
    assert "app.kubernetes.io/managed-by" not in config["metadata"]["labels"], "a chart would overwrite it"
    assert "gpuops-nvidia" not in {
        by["manager"] for raw in (namespace, config) for by in raw["metadata"]["managedFields"]
    }
    assert overlay(cluster)["node-feature-discovery"]["postDeleteCleanup"] is False

    follow(cluster, "rollback", 2)
    assert not list((cluster.git.folder / EXTRAS).glob("gitops-configmap-*"))


def test_a_group_with_another_immutable_field_is_removed_by_a_commit_of_its_own(start):
    cluster = start("flux", {"driver": {"repository": REPOSITORY, "version": OLD}}, release="v26.7.0")
    follow(cluster, "driver_groups", 1, **group(OLD))
    before = cluster.api.get(f"{NVIDIA_DRIVERS}/all")

    follow(cluster, "driver_groups", 2, **group(OLD, driverType="vgpu"))
    after = cluster.api.get(f"{NVIDIA_DRIVERS}/all")
    assert after["spec"]["driverType"] == "vgpu" and after["metadata"]["uid"] != before["metadata"]["uid"]
    cluster.assert_at_rest(OLD, OLD)


def test_going_back_after_a_failure_asks_for_its_commit_and_names_the_version_to_run_with(start):
    cluster = start("argo-cd-3", RUNNING)
    cluster.set_fault("gpu-2", crashes=NEW)
    upgrade = {"gpu_confirm": True, "gpu_driver_version": NEW, "gpu_on_failure": "rollback"}
    run = cluster.start_playbook("upgrade_driver", **upgrade)
    run.result(succeeds=False)
    cluster.git.do_as_asked(run)

    run = cluster.start_playbook("upgrade_driver", **upgrade)
    output = run.result(succeeds=False).output
    assert "Going back takes a commit" in output and f"-e gpu_driver_version={OLD}" in output
    cluster.git.do_as_asked(run)
    assert overlay(cluster) == {"driver": {"version": OLD}}
    follow(cluster, "upgrade_driver", 0, gpu_driver_version=OLD)
    cluster.assert_at_rest(OLD, OLD)
