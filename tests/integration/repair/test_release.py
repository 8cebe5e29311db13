"""The plugin's release, with the real Helm and a real API server."""

from dataclasses import replace

import pytest

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.survey import read_whole_cluster
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.settings import Settings
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine.tools import Tools
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.errors import ClusterError
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.releases import read_release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.device_plugin.release import (
    PluginPlanner,
    PluginSettings,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.device_plugin.rollout import Rollout
from support import builders as b
from support.simulated_cluster import stand_in_charts


@pytest.mark.parametrize("binary", ["helm", "helm3"])
def test_a_release_keeps_its_values_and_gains_tolerations(api_server, tmp_path, binary):
    api = api_server.api()
    tools = Tools(api, Settings({"helm_binary": str(lab.binary(binary))}), tmp_path, print)
    stand_in_charts(tmp_path / "charts")
    plain = PluginSettings(chart=str(tmp_path / "charts/nvidia-device-plugin"), release_name=binary, namespace=binary)

    def converge(settings, taint):
        nodes = [b.node(taints=({"key": taint, "effect": "NoSchedule"},))]
        wanted = PluginPlanner(api, tools.helm, tmp_path, None, "").plan(settings, nodes)
        Rollout(tools, settings, wanted).apply(read_whole_cluster(api))
        return wanted

    first = converge(replace(plain, values={"migStrategy": "mixed", "migStrategie": "none"}), "team")
    assert [str(value).rpartition(" ")[2] for value in first.unknown] == ["migStrategy?"]
    assert converge(plain, "pool").changed
    assert not converge(plain, "team").changed

    values = read_release(api, binary, binary).values
    assert values["migStrategy"] == "mixed"
    assert [each["key"] for each in values["tolerations"]] == ["CriticalAddonsOnly", b.GPU, "team", "pool"]

    api.delete(f"/apis/apps/v1/namespaces/{binary}/daemonsets/{binary}-nvidia-device-plugin")
    assert converge(plain, "team").changed
    assert not converge(plain, "team").changed
    with pytest.raises(ClusterError, match=r"not 0\.19\.3"):
        converge(replace(plain, version="0.19.3"), "team")
