"""The objects that we make, before the API server's strict validation with NVIDIA's own CRDs."""

import pytest
import yaml

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.survey import read_cluster
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import paths
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.chart import Chart
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.releases import Release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import unknown_values
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.driver_groups import rehearse_groups, write_groups
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.driver_settings import parse_groups
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.release import ReleasePlan, amended
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings, operator_values

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
POLICY = {
    "autoUpgrade": False,
    "maxParallelUpgrades": 2,
    "maxUnavailable": "10%",
    "waitForCompletion": {"podSelector": "job=train", "timeoutSeconds": 60},
    "gpuPodDeletion": {"force": True, "timeoutSeconds": 120, "deleteEmptyDir": True},
    "drain": {"enable": True},
}
FULL = {
    "name": "b300",
    "nodeSelector": {"node.type": "b300"},
    "version": "580",
    "imagePullPolicy": "Always",
    "usePrecompiled": True,
    "kernelModuleType": "open",
    "manager": {"env": [{"name": "DRAIN_TIMEOUT_SECONDS", "value": "0s"}]},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "upgradePolicy": POLICY,
}
PLAIN = {"name": "l40s", "nodeSelector": {"node.type": "l40s"}}
SETTINGS = OperatorSettings(
    driver_version="580.126.20",
    registry_mirrors={"nvcr.io": "mirror.test"},
    pull_secrets=("mirror",),
    proxy={"https_proxy": "http://proxy.test"},
    values={
        "driver": {"repoConfig": {"configMapName": "apt"}, "kernelModuleConfig": {"name": "options"}},
        **{part: {"enabled": True} for part in ("gds", "gdrcopy")},
    },
)


@pytest.fixture(scope="module", params=["v25.3.0", "v25.10.1", "v26.3.3", "v26.7.0"])
def chart(request, api_server, upstream):
    api, folder = api_server.api(), upstream / "gpu-operator" / request.param
    crds = tuple(path.read_text() for path in folder.glob("crds/*.yaml"))
    chart = Chart("", "gpu-operator", request.param, yaml.safe_load((folder / "values.yaml").read_text()), "", crds)
    for crd in chart.parsed_crds():
        api.apply(crd)
    lab.wait_for(lambda: api.find(paths.NVIDIA_DRIVERS) and api.find("/apis/nvidia.com/v1alpha1"), "the CRD")
    yield chart
    api.delete(f"{CRDS}/nvidiadrivers.nvidia.com")
    lab.wait_for(lambda: not api.find(f"{CRDS}/nvidiadrivers.nvidia.com"), "the CRD to go")


@pytest.fixture
def plan(api_server, chart):
    def make(*groups):
        api, values = api_server.api(), operator_values(SETTINGS, chart.defaults, {}, {})
        found = ReleasePlan("gpu-operator", "gpu-operator", chart, values, Release("", "", chart_version=chart.version))
        return amended(api, None, read_cluster(api), found, values, parse_groups(list(groups)))

    return make


def test_the_groups_are_stored_as_planned_and_no_field_is_lost(api_server, chart, plan):
    api, release = api_server.api(), plan(FULL, PLAIN)
    rehearse_groups(api, release.groups)
    assert write_groups(api, release.groups)
    stored = {driver["metadata"]["name"]: driver["spec"] for driver in api.items(paths.NVIDIA_DRIVERS)}
    assert stored == release.groups.wanted
    assert not plan(FULL, PLAIN).groups.changed
    assert (stored["l40s"]["repository"], stored["l40s"]["imagePullSecrets"]) == ("mirror.test/nvidia", ["mirror"])
    assert {"name": "ENABLE_AUTO_DRAIN", "value": "false"} in stored["b300"]["manager"]["env"]
    if chart.version == "v26.7.0":
        assert stored["b300"]["upgradePolicy"]["podDeletion"] == POLICY["gpuPodDeletion"]
    else:
        assert release.values["driver"]["upgradePolicy"] == POLICY
        assert not unknown_values({"driver": {"upgradePolicy": POLICY}}, chart.defaults, "")

    api.patch(f"{paths.NVIDIA_DRIVERS}/l40s", {"spec": {"priorityClassName": "by-hand"}})
    write_groups(api, plan(PLAIN, {**FULL, "usePrecompiled": False}).groups)
    assert "priorityClassName" not in api.get(f"{paths.NVIDIA_DRIVERS}/l40s")["spec"]
    assert api.get(f"{paths.NVIDIA_DRIVERS}/b300")["spec"]["usePrecompiled"] is False


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernelModuleTyp": "open"}, "Is it kernelModuleType"),
        ({"kernelModuleType": "free"}, "one of auto, open, proprietary"),
        ({"upgradePolicy": {"drain": {"enabled": True}}}, r"l40s\.upgradePolicy\.drain\.enabled isn't a field"),
        ({"env": [{"name": "N", "value": 1}]}, "Put it in quotes"),
        ({"resources": {"limits": {"cpu": "plenty"}}}, "should match"),
    ],
)
def test_a_bad_field_is_refused(api_server, plan, changes, message):
    with pytest.raises(ClusterError, match=message):
        rehearse_groups(api_server.api(), plan({**PLAIN, **changes}).groups)


def test_policies_may_differ_only_where_each_group_has_one(chart, plan):
    groups = (FULL, {**PLAIN, "upgradePolicy": {"maxParallelUpgrades": 5}})
    if chart.version == "v26.7.0":
        assert plan(*groups).groups.wanted["l40s"]["upgradePolicy"]["maxParallelUpgrades"] == 5
    else:
        with pytest.raises(ClusterError, match="different upgrade policies"):
            plan(*groups)
