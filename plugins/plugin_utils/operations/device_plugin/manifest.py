# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The plugin as a plain DaemonSet, as NVIDIA's static manifest has it, and its settings as Helm values."""

from __future__ import annotations

from collections.abc import Mapping

from ...kube import paths
from ...kube.api import Api, Object
from ...kube.values import tree
from ...model.selectors import GPU_TOLERATION
from ...model.sharing import read_sharing, variables_of
from ...model.workloads import DaemonSet
from ...state import labels as label

DEFAULT_VERSION = "0.17.1"
_IMAGE = "nvcr.io/nvidia/k8s-device-plugin"
_SOCKETS = "/var/lib/kubelet/device-plugins"
# As in NVIDIA's static manifest, so that a plugin installed from it is taken over and not doubled.
_NAMESPACE, _NAME, _CONTAINER = "kube-system", "nvidia-device-plugin-daemonset", "nvidia-device-plugin-ctr"
PATH = paths.of("daemonsets", _NAMESPACE, _NAME)
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_POD_LABELS = {"name": "nvidia-device-plugin-ds"}
# The plugin's variables, and the chart's values for them.
_TEXTS = {
    "MIG_STRATEGY": "migStrategy",
    "DEVICE_LIST_STRATEGY": "deviceListStrategy",
    "DEVICE_ID_STRATEGY": "deviceIDStrategy",
    "DEVICE_DISCOVERY_STRATEGY": "deviceDiscoveryStrategy",
    "NVIDIA_DRIVER_ROOT": "nvidiaDriverRoot",
    "MPS_ROOT": "mps.root",
}
_SWITCHES = {
    "FAIL_ON_INIT_ERROR": "failOnInitError",
    "PASS_DEVICE_SPECS": "compatWithCPUManager",
    "GDS_ENABLED": "gdsEnabled",
    "MOFED_ENABLED": "mofedEnabled",
    "GDRCOPY_ENABLED": "gdrcopyEnabled",
}
_SET_BY_THE_CHART = (
    "CONFIG_FILE",
    "NVIDIA_VISIBLE_DEVICES",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_MIG_MONITOR_DEVICES",
)


def read_plain(api: Api) -> DaemonSet | None:
    """The operator has a DaemonSet of the same name, should it run in this namespace."""
    found = api.find(PATH)
    return plain if found and (plain := DaemonSet(found)).standalone and not plain.release else None


def new_daemonset() -> Object:
    container = {
        "name": _CONTAINER,
        "image": f"{_IMAGE}:v{DEFAULT_VERSION}",
        "securityContext": _UNPRIVILEGED,
        "volumeMounts": [{"name": "device-plugin", "mountPath": _SOCKETS}],
    }
    pod = {
        "priorityClassName": "system-node-critical",
        "nodeSelector": {label.GPU_PRESENT: "true"},
        "tolerations": [GPU_TOLERATION],
        "containers": [container],
        "volumes": [{"name": "device-plugin", "hostPath": {"path": _SOCKETS}}],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": _NAME, "namespace": _NAMESPACE},
        "spec": {
            "selector": {"matchLabels": _POD_LABELS},
            "template": {"metadata": {"labels": _POD_LABELS}, "spec": pod},
        },
    }


def plugin_container(daemonset: DaemonSet) -> Object:
    containers = daemonset.pod_spec["containers"]
    return next((container for container in containers if container["name"] == _CONTAINER), containers[0])


def repository_and_tag(daemonset: DaemonSet) -> tuple[str, str]:
    name = plugin_container(daemonset)["image"].partition("@")[0]
    repository, colon, tag = name.rpartition(":")
    return (repository, tag) if colon and "/" not in tag else (name, "")


def as_values(plain: DaemonSet, configs: Mapping[str, str]) -> Object:
    """What makes the chart's plugin work as this one does."""
    spec, variables, repository = plain.pod_spec, variables_of(plain), repository_and_tag(plain)[0]
    security = plugin_container(plain).get("securityContext")
    config = {"map": dict(configs), "default": read_sharing(plain, configs, [""]).default_config}
    return tree(
        {
            **{value: variables.get(name) for name, value in _TEXTS.items()},
            **{
                _SWITCHES[name]: text.lower() in ("1", "t", "true")
                for name, text in variables.items()
                if name in _SWITCHES
            },
            **{key: spec.get(key) for key in ("runtimeClassName", "imagePullSecrets", "nodeSelector", "affinity")},
            "tolerations": spec.get("tolerations"),
            "resources": plugin_container(plain).get("resources"),
            "securityContext": None if security == _UNPRIVILEGED else security,  # the chart's own suits MIG, too
            "podSecurityContext": spec.get("securityContext"),
            "image.repository": None if repository == _IMAGE else repository,
            "config": config if configs else None,
        }
    )


def without_a_value(plain: DaemonSet, configs: Mapping[str, str]) -> list[str]:
    """The settings that a move to the chart would lose."""
    variables, container = variables_of(plain), plugin_container(plain)
    lost = {entry["name"] for entry in container.get("env") or () if "valueFrom" in entry}
    lost |= variables.keys() - {*_TEXTS, *_SWITCHES, *_SET_BY_THE_CHART}
    special = {
        "envFrom": container.get("envFrom"),
        "CONFIG_FILE": "CONFIG_FILE" in variables and not configs,
        "NVIDIA_VISIBLE_DEVICES": variables.get("NVIDIA_VISIBLE_DEVICES", "all") != "all",
    }
    return sorted(lost.union(name for name, holds in special.items() if holds))
