"""Assemble the stand-in charts, the operator's in each release that the lab knows."""

import json
import os
import shutil
from pathlib import Path

import yaml

from lab.machine import OUTPUT, SOURCE, write

CHARTS = OUTPUT / "charts"
DEFAULT_VERSION = "v26.3.3"
# The default versions of: driver, driver manager, toolkit, plugin, MIG manager, NFD, DCGM exporter.
RELEASES = {
    "v25.3.0": "570.124.06 v0.8.0 v1.17.5-ubuntu20.04 v0.17.1 v0.12.1-ubuntu20.04 v0.17.2 4.1.1-4.0.4-ubuntu22.04",
    "v25.10.1": "580.105.08 v0.9.1 v1.18.1 v0.18.1 v0.13.1 v0.18.2 4.4.2-4.7.0-distroless",
    "v26.3.3": "580.126.20 v0.11.0 v1.19.1 v0.19.3 v0.14.2 v0.18.3 4.5.3-4.8.2-distroless",
    "v26.7.0": "595.91.07 v0.12.0 v1.20.0 v0.20.0 v0.15.0 v0.19.0 4.6.0-4.8.3-distroless",
}
STRING, BOOLEAN, INTEGER = ({"type": name} for name in ("string", "boolean", "integer"))
ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _immutable(name, schema):
    return {**schema, "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": f"{name} is immutable"}]}


EVICTION = {"force": BOOLEAN, "deleteEmptyDir": BOOLEAN, "timeoutSeconds": INTEGER}
UPGRADE_POLICY = _object(
    autoUpgrade=BOOLEAN,
    maxParallelUpgrades=INTEGER,
    maxUnavailable={"x-kubernetes-int-or-string": True},
    waitForCompletion=_object(podSelector=STRING, timeoutSeconds=INTEGER),
    podDeletion=_object(**EVICTION),
    drain=_object(**EVICTION, enable=BOOLEAN, podSelector=STRING),
)
LOOSE_DRIVER_FIELDS = (
    "annotations args certConfig env gdrcopy gds imagePullSecrets kernelModuleConfig labels licensingConfig manager "
    "nodeAffinity nodeSelector rdma repoConfig resources secretEnv startupProbe tolerations"
)
DRIVER_FIELDS = {
    **dict.fromkeys(LOOSE_DRIVER_FIELDS.split(), ANYTHING),
    **dict.fromkeys(("repository", "image", "version", "imagePullPolicy", "priorityClassName"), STRING),
    "kernelModuleType": {**STRING, "enum": ["auto", "open", "proprietary"], "default": "auto"},
    "driverType": _immutable("driverType", {**STRING, "default": "gpu"}),
    "usePrecompiled": _immutable("usePrecompiled", BOOLEAN),
}


def _crd(kind, plural, version, spec):
    schema = {"openAPIV3Schema": _object(spec=spec, status={"type": "object", **ANYTHING})}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.nvidia.com"},
        "spec": {"group": "nvidia.com", "scope": "Cluster", "names": names, "versions": [served]},
    }


# A separate NFD's. NVIDIA's GFD publishes its labels through it.
NODE_FEATURE_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "nodefeatures.nfd.k8s-sigs.io"},
    "spec": {
        "group": "nfd.k8s-sigs.io",
        "scope": "Namespaced",
        "names": {"kind": "NodeFeature", "plural": "nodefeatures"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", **ANYTHING}},
            }
        ],
    },
}


def _write_crds(folder, version):
    policy = {**_object(driver={**_object(version=STRING, upgradePolicy=UPGRADE_POLICY), **ANYTHING}), **ANYTHING}
    newer = {"upgradePolicy": UPGRADE_POLICY, "default": BOOLEAN} if version == "v26.7.0" else {}
    for crd in (
        _crd("ClusterPolicy", "clusterpolicies", "v1", policy),
        _crd("NVIDIADriver", "nvidiadrivers", "v1alpha1", _object(**DRIVER_FIELDS, **newer)),
    ):
        write(folder / f"crds/nvidia.com_{crd['spec']['names']['plural']}.yaml", _dump(crd))


def _dump(data):
    return yaml.safe_dump(json.loads(json.dumps(data)))  # through JSON, so that no YAML alias is written


def _copy(name, folder):
    shutil.copytree(SOURCE / "charts" / name, folder)
    shutil.copytree(SOURCE / "charts/node-feature-discovery", folder / "charts/node-feature-discovery")


def assemble():
    _copy("nvidia-device-plugin", CHARTS / "nvidia-device-plugin")
    for version, defaults in RELEASES.items():
        folder = CHARTS / f"gpu-operator-{version}"
        _copy("gpu-operator", folder)
        _write_crds(folder, version)
        write(folder / "Chart.yaml", (folder / "Chart.yaml").read_text().replace(DEFAULT_VERSION, version))
        values = yaml.safe_load((folder / "values.yaml").read_text())
        driver, manager, toolkit, plugin, mig, nfd, exporter = defaults.split()
        tags = {"driver": driver, "toolkit": toolkit, "migManager": mig, "dcgmExporter": exporter}
        for part, tag in {**tags, "devicePlugin": plugin, "gfd": plugin}.items():
            values[part]["version"] = tag
        values["driver"]["manager"]["version"] = manager
        values["node-feature-discovery"]["image"] = {"tag": nfd}
        if version == "v25.3.0":
            values["cdi"] = {"enabled": False, "default": False}
            values["validator"].update(repository="nvcr.io/nvidia/cloud-native", image="gpu-operator-validator")
        write(folder / "values.yaml", _dump(values))


def operator_chart(version=DEFAULT_VERSION):
    """The stand-in of that release, unless LAB_OPERATOR_CHART names a chart."""
    return Path(os.environ.get("LAB_OPERATOR_CHART") or CHARTS / f"gpu-operator-{version}").absolute()


def plugin_chart():
    return Path(os.environ.get("LAB_PLUGIN_CHART") or CHARTS / "nvidia-device-plugin").absolute()
