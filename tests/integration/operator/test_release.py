"""The operator's release with Helm 3 and 4, on a bare API server."""

import itertools
from dataclasses import replace
from unittest import mock

import pytest

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.survey import read_cluster
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.chart import fetch_chart
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.helm import Helm
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.deployment import apply_release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.release import plan_release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings
from support.chart_server import serving
from support.simulated_cluster import stand_in_charts

A, B, C = "580.126.20", "580.105.08", "580.82.07"
POLICY = f"{paths.CLUSTER_POLICIES}/cluster-policy"
numbers = itertools.count()


@pytest.fixture(scope="module")
def charts(tmp_path_factory):
    return stand_in_charts(tmp_path_factory.mktemp("charts"))


@pytest.fixture(params=["helm3", "helm"])
def helm(request, api_server, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", api_server.ca_cert)
    return Helm(api_server.api(), str(lab.binary(request.param)))


@pytest.fixture
def deploy(api_server, helm, charts, tmp_path):
    """Plans and applies, and says whether that changed anything."""
    api, namespace = api_server.api(), f"operator-{next(numbers)}"
    base = OperatorSettings(str(charts["v26.3.3"]), namespace=namespace, values={"nfd": {"enabled": False}})

    def run(**changes):
        return apply_release(api, helm, plan_release(api, helm, read_cluster(api), replace(base, **changes), tmp_path))

    run.by_hand = ["upgrade", "gpu-operator", base.chart, "--namespace", namespace, "--reuse-values"]
    run.by_hand.append("--no-hooks")  # no node would run the chart's Job
    yield run
    helm.uninstall(namespace, "gpu-operator")


def patch_version(api_server, version):
    patch = f'--patch={{"spec":{{"driver":{{"version":"{version}"}}}}}}'
    kubectl = [lab.binary("kubectl"), f"--kubeconfig={api_server.kubeconfig}"]
    lab.machine.run(*kubectl, "patch", "clusterpolicy/cluster-policy", "--type=merge", patch)


def live_version(api_server):
    return api_server.api().get(POLICY)["spec"]["driver"]["version"]


@pytest.mark.parametrize(("asked", "expected"), [("", B), (A, A), (B, B), (C, C)])
def test_a_patched_version_is_taken_over_so_that_helm_works_again(api_server, helm, deploy, asked, expected):
    deploy(driver_version=A)
    patch_version(api_server, B)
    assert deploy(driver_version=asked)
    assert not deploy(driver_version=asked)
    helm.run(*deploy.by_hand)
    assert live_version(api_server) == expected
    helm.run(*deploy.by_hand, "--set-string=driver.version=570.172.08")
    assert live_version(api_server) == "570.172.08"


def test_a_chart_comes_from_a_repository_a_registry_or_a_file(api_server, helm, charts, tmp_path):
    helm.run("package", str(charts["v26.3.3"]), "--destination", str(tmp_path))
    archive = tmp_path / "gpu-operator-v26.3.3.tgz"
    keys = (api_server.ca_cert, api_server.folder / "server.key")
    with serving(archive.read_bytes(), "gpu-operator", "v26.3.3", *keys) as address:
        for source in (f"https://{address}", f"oci://{address}/gpu-operator", str(archive)):
            chart = fetch_chart(helm, source, "gpu-operator", "v26.3.3", tmp_path)
            assert (chart.version, len(chart.parsed_crds())) == ("v26.3.3", 2)
        with mock.patch.object(helm, "run", wraps=helm.run) as run:
            assert fetch_chart(helm, f"https://bob:horse@{address}", "gpu-operator", "v26.3.3", tmp_path).crds
        assert "horse" not in str(run.call_args_list)
        with pytest.raises(ClusterError, match=r"v26\.3\.9"):
            fetch_chart(helm, f"https://{address}", "gpu-operator", "v26.3.9", tmp_path)


def test_a_local_chart_of_another_version_is_not_taken_for_the_one_asked_for(deploy):
    with pytest.raises(ClusterError, match=r"is v26\.3\.3, and gpu_operator_chart_version is v26\.7\.0"):
        deploy(chart_version="v26.7.0")


@pytest.mark.parametrize("helm", ["helm"], indirect=True)
def test_generated_mig_profiles_stay_while_a_node_names_one(api_server, deploy):
    def config_after(name):
        deploy(values={"nfd": {"enabled": False}, "migManager": {"config": {"name": name}}})
        return read_cluster(api).operator_release.values["migManager"]["config"]["name"]

    api = api_server.api()
    config_after("gpuops-mig-profiles")
    api.create("/api/v1/nodes", {"metadata": {"name": "split", "labels": {"nvidia.com/mig.config": "gpuops-0ff41d"}}})
    while_named = config_after("mine")
    api.delete("/api/v1/nodes/split")

    assert (while_named, config_after("mine")) == ("gpuops-mig-profiles", "mine")
