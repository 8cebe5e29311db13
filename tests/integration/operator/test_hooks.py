"""A chart whose hooks are Jobs, on an API server where no Job ever runs: as on a cluster with every node cordoned."""

import itertools
import json

import pytest

import lab
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.survey import Cluster
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import helm as helm_module
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.helm import Helm
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.releases import read_release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.deployment import apply_release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.release import plan_release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings
from lab.debs import write_files

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "hook", "annotations": {"helm.sh/hook": "pre-upgrade,pre-delete,post-delete"}},
    "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}}},
}
numbers = itertools.count()


def crd(group, kind, version):
    schema = {"openAPIV3Schema": {"type": "object", "description": version}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind.title(), "plural": f"{kind}s"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return json.dumps({**head, "metadata": {"name": f"{kind}s.{group}"}, "spec": spec})


def chart_files(group, version):
    needs = [{"name": "discovery", "version": "1.0.0", "condition": "nfd.enabled"}]
    rule = {"apiVersion": f"{group}/v1", "kind": "Rule", "metadata": {"name": "gpus"}}
    return {
        "/Chart.yaml": json.dumps({"apiVersion": "v2", "name": "op", "version": version, "dependencies": needs}),
        "/values.yaml": "nfd: {enabled: true}\noperator: {upgradeCRD: true}\n",
        "/crds/widgets.yaml": crd(group, "widget", version),
        "/templates/hook.yaml": json.dumps(JOB),
        "/charts/discovery/Chart.yaml": json.dumps({"apiVersion": "v2", "name": "discovery", "version": "1.0.0"}),
        "/charts/discovery/crds/all.yaml": "".join(f"---\n{crd(group, k, version)}\n" for k in ("feature", "rule")),
        "/charts/discovery/templates/rule.yaml": json.dumps(rule),
        "/charts/discovery/templates/crds/topology.yaml": crd(group, "zone", version),
    }


class Operator:
    def __init__(self, api, helm, folder):
        self.api, self.helm, self.folder = api, helm, folder
        self.namespace = f"operator-{next(numbers)}"
        self.group = f"{self.namespace}.example.com"

    def deploy(self, version, nfd=True):
        chart = self.folder / version
        write_files(chart, chart_files(self.group, version))
        values = {"nfd": {"enabled": nfd}}
        settings = OperatorSettings(str(chart), version, namespace=self.namespace, values=values)
        apply_release(self.api, self.helm, plan_release(self.api, self.helm, Cluster(), settings, self.folder))
        assert self.release().status == "deployed"

    def release(self):
        return read_release(self.api, self.namespace, "gpu-operator")

    def crds(self):
        """The chart version that each comes from."""
        specs = [found["spec"] for found in self.api.items(CRDS) if found["spec"]["group"] == self.group]
        return {s["names"]["kind"]: s["versions"][0]["schema"]["openAPIV3Schema"]["description"] for s in specs}


@pytest.fixture(params=[pytest.param("helm3", marks=pytest.mark.slow), "helm"])
def operator(request, api_server, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(helm_module, "_TIMEOUT", 60)
    return Operator(api_server.api(), Helm(api_server.api(), str(lab.binary(request.param))), tmp_path)


def test_an_upgrade_going_back_and_an_uninstall_need_no_pod_and_the_crds_follow(operator):
    for version in ("v1.0.0", "v2.0.0", "v1.0.0"):
        operator.deploy(version)
        assert operator.crds() == dict.fromkeys(("Widget", "Feature", "Rule", "Zone"), version)
    operator.helm.uninstall(operator.namespace, "gpu-operator")
    assert operator.release() is None


def test_a_subcharts_crds_come_only_when_it_is_switched_on(operator):
    operator.deploy("v1.0.0", nfd=False)
    operator.api.apply(json.loads(crd(operator.group, "feature", "of another NFD")))
    operator.deploy("v2.0.0", nfd=False)
    assert operator.crds() == {"Widget": "v2.0.0", "Feature": "of another NFD"}

    operator.deploy("v2.0.0")
    assert operator.crds() == dict.fromkeys(("Widget", "Feature", "Rule", "Zone"), "v2.0.0")
