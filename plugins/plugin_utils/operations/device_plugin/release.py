# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The plugin as a Helm release or a plain DaemonSet: what it should be, and making it so."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from ...cluster.waiting import pod_states, wait_until_observed
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.chart import fetch_chart, same_version
from ...kube.errors import ClusterError, DeadlineError
from ...kube.helm import Helm
from ...kube.releases import read_release
from ...kube.values import UnknownValue, lookup, merge, tree, unknown_values, values_diff
from ...model.node import Node
from ...model.selectors import blocking_taints, may_land
from ...model.workloads import DaemonSet
from ...state import labels as label

DEFAULT_VERSION = "0.17.1"
_CHART = "nvidia-device-plugin"
_IMAGE = "nvcr.io/nvidia/k8s-device-plugin"
_SOCKETS = "/var/lib/kubelet/device-plugins"
# As in NVIDIA's static manifest, so that a plugin installed from it is taken over and not doubled.
_NAMESPACE, _NAME, _CONTAINER = "kube-system", "nvidia-device-plugin-daemonset", "nvidia-device-plugin-ctr"
_POD_LABELS = {"name": "nvidia-device-plugin-ds"}
_GPU_TAINT = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


@dataclass(frozen=True)
class PluginSettings:
    method: str = "helm"
    version: str = ""
    chart: str = ""
    release_name: str = "nvdp"
    namespace: str = _CHART
    image_repository: str = ""
    values: Object = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Wanted:
    daemonset: DaemonSet
    version: str
    changed: bool
    diff: Object
    chart: str = ""  # empty for the plain DaemonSet
    values: Object = field(default_factory=dict, repr=False)
    unknown: Sequence[UnknownValue] = ()

    def lands_on(self, node: Node, labelled: bool = False) -> bool:
        labels = {**node.labels, label.GPU_PRESENT: "true"} if labelled else node.labels
        return may_land(self.daemonset.pod_spec, node.name, labels)


def with_tolerations(given: Iterable[Object], nodes: Iterable[Node]) -> list[Object]:
    """Earlier ones stay: they may serve nodes outside this run."""
    tolerations = list(given)
    for node in nodes:
        for taint in blocking_taints(node.taints, tolerations):
            tolerations.append({"key": taint["key"], "operator": "Exists", "effect": taint["effect"]})
    return tolerations


def plan_plugin(api: Api, helm: Helm, settings: PluginSettings, nodes: Sequence[Node], cache: Path) -> Wanted:
    if settings.method == "helm":
        return _plan_release(api, helm, settings, nodes, cache)
    if settings.values:
        raise ClusterError("device_plugin_values needs device_plugin_method=helm.")
    found = api.find(paths.of("daemonsets", _NAMESPACE, _NAME))
    return plan_manifest(settings, DaemonSet(found) if found else None, nodes)


def plan_manifest(settings: PluginSettings, current: DaemonSet | None, nodes: Sequence[Node]) -> Wanted:
    """Of a DaemonSet that exists, only the image and the tolerations change."""
    raw = current.raw if current else _new_daemonset()
    before = DaemonSet(raw).pod_spec
    plugin = next((c for c in before["containers"] if c["name"] == _CONTAINER), before["containers"][0])
    repository, tag = _repository_and_tag(plugin["image"])
    if settings.version or settings.image_repository:
        tag = f"v{settings.version.removeprefix('v')}" if settings.version else tag
        if not tag:
            raise ClusterError(f"The plugin's image {plugin['image']} has no tag to keep. Set device_plugin_version.")
        image = f"{settings.image_repository or repository}:{tag}"
    else:
        image = plugin["image"]
    changes = {
        "containers": [{**c, "image": image} if c is plugin else c for c in before["containers"]],
        "tolerations": with_tolerations(before.get("tolerations", ()), nodes),
    }
    after = DaemonSet(merge(raw, {"spec": {"template": {"spec": changes}}}))
    earlier = {"image": plugin["image"], "tolerations": before.get("tolerations", [])} if current else {}
    later = {"image": image, "tolerations": changes["tolerations"]}
    return Wanted(after, tag.removeprefix("v"), earlier != later, values_diff(earlier, later, after.title))


def _repository_and_tag(image: str) -> tuple[str, str]:
    name = image.partition("@")[0]
    repository, colon, tag = name.rpartition(":")
    return (repository, tag) if colon and "/" not in tag else (name, "")


def deploy(api: Api, helm: Helm, settings: PluginSettings, wanted: Wanted) -> None:
    raw = wanted.daemonset.raw
    if wanted.chart:
        if api.find(f"{paths.NAMESPACES}/{settings.namespace}") is None:
            # The plugin mounts host paths, which a stricter Pod Security level forbids.
            labels = {"pod-security.kubernetes.io/enforce": "privileged"}
            api.create(paths.NAMESPACES, {"metadata": {"name": settings.namespace, "labels": labels}})
        helm.deploy(settings.namespace, settings.release_name, wanted.chart, wanted.values)
    elif "uid" in raw["metadata"]:
        api.patch(paths.of("daemonsets", _NAMESPACE, _NAME), {"spec": {"template": raw["spec"]["template"]}})
    else:
        api.create(paths.of("daemonsets", _NAMESPACE), raw)


def wait_for_rollout(api: Api, namespace: str, name: str, node: str, timeout: int) -> None:
    """So that it isn't the pod from before a change that gets proven."""
    daemonset = wait_until_observed(api, namespace, name)
    if lookup(daemonset.raw, "spec.updateStrategy.type") == "OnDelete":
        return
    generation = daemonset.raw["metadata"].get("annotations", {}).get("deprecated.daemonset.template.generation")
    for pods in pod_states(api, node, timeout):
        if any(
            daemonset.owns(p) and not p.deleted and p.labels.get("pod-template-generation") == generation for p in pods
        ):
            return
    raise DeadlineError(
        f"{node} has no current pod of {daemonset.title} after {timeout} s. "
        f"See `kubectl describe daemonset -n {namespace} {name}`."
    )


def _plan_release(api: Api, helm: Helm, settings: PluginSettings, nodes: Sequence[Node], cache: Path) -> Wanted:
    installed = read_release(api, settings.namespace, settings.release_name)
    pinned = settings.version or (installed.chart_version if installed else "")
    chart = fetch_chart(helm, settings.chart, _CHART, pinned.removeprefix("v") or DEFAULT_VERSION, cache)
    if pinned and not same_version(chart.version, pinned):
        raise ClusterError(f"{chart.path} is version {chart.version}, not {pinned}. Set device_plugin_version.")
    earlier = installed.values if installed else {}
    values = merge(earlier, tree({"image.repository": settings.image_repository}), settings.values)
    given = merge(chart.defaults, values).get("tolerations") or []
    kept = [toleration for toleration in earlier.get("tolerations") or () if toleration not in given]
    if (tolerations := with_tolerations([*given, *kept], nodes)) != given:
        values["tolerations"] = tolerations
    rendered = helm.run("template", settings.release_name, chart.path, "--namespace", settings.namespace, values=values)
    daemonsets = [DaemonSet(raw) for raw in yaml.safe_load_all(rendered) if raw and raw["kind"] == "DaemonSet"]
    plugin = next((daemonset for daemonset in daemonsets if daemonset.component == "plugin"), None)
    if plugin is None:
        raise ClusterError(f"With these values, {chart.name} {chart.version} holds no device plugin.")
    before = {"version": installed.chart_version, "values": earlier} if installed else {}
    after = {"version": chart.version, "values": values}
    sound = (
        installed and installed.status == "deployed" and api.find(paths.of("daemonsets", plugin.namespace, plugin.name))
    )
    return Wanted(
        daemonset=plugin,
        version=chart.version,
        changed=before != after or not sound,
        diff=values_diff(before, after, f"Helm release {settings.namespace}/{settings.release_name}"),
        chart=chart.path,
        values=values,
        unknown=unknown_values(
            {k: v for k, v in settings.values.items() if k != "nfd"}, chart.defaults, chart.templates
        ),
    )


def _new_daemonset() -> Object:
    container = {
        "name": _CONTAINER,
        "image": f"{_IMAGE}:v{DEFAULT_VERSION}",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "device-plugin", "mountPath": _SOCKETS}],
    }
    pod = {
        "priorityClassName": "system-node-critical",
        "nodeSelector": {label.GPU_PRESENT: "true"},
        "tolerations": [_GPU_TAINT],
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
