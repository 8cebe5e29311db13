# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the plugin should be, as a Helm release or a plain DaemonSet."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from ...cluster.revisions import without_placement
from ...cluster.survey import read_plugin_configs
from ...kube import paths
from ...kube.api import Api, Object
from ...kube.chart import fetch_chart, same_version
from ...kube.errors import ClusterError
from ...kube.helm import Helm
from ...kube.releases import Release, read_release
from ...kube.values import UnknownValue, merge, tree, unknown_values, values_diff
from ...model.node import Node
from ...model.selectors import blocking_taints, may_land
from ...model.sharing import Sharing, config_map_of, read_sharing
from ...model.workloads import DaemonSet
from ...state import labels as label
from ...state.plugin_change import PluginChange
from . import manifest
from .manifest import DEFAULT_VERSION

_CHART = "nvidia-device-plugin"
_CLASS = "runtimeClassName"
OVERRIDDEN = ("updateStrategy", "affinity")  # the values that are ours while a change is under way


@dataclass(frozen=True)
class PluginSettings:
    method: str = "helm"
    version: str = ""
    chart: str = ""
    release_name: str = "nvdp"
    namespace: str = _CHART
    image_repository: str = ""
    values: Object = field(default_factory=dict, repr=False)

    @property
    def target(self) -> str:
        return f"{self.namespace}/{self.release_name}" if self.method == "helm" else ""


@dataclass(frozen=True)
class Wanted:
    daemonset: DaemonSet
    version: str
    changed: bool
    diff: Object
    restarts: bool = False  # the pods that run will be outdated
    companions: Sequence[DaemonSet] = ()  # GFD and the MPS daemon
    configs: Mapping[str, str] | None = field(default_factory=dict, repr=False)  # None: their ConfigMap is missing
    plain: DaemonSet | None = None  # the plain DaemonSet that runs now, and is changed or replaced
    chart: str = ""  # empty for the plain DaemonSet
    values: Object = field(default_factory=dict, repr=False)
    unknown: Sequence[UnknownValue] = ()
    lost: Sequence[str] = ()  # the settings of `plain` that the chart has no value for

    @property
    def moves(self) -> bool:
        return bool(self.chart and self.plain)

    @property
    def runtime_class(self) -> str:
        return self.daemonset.pod_spec.get(_CLASS) or ""

    def lands_on(self, node: Node, labelled: bool = False) -> bool:
        labels = {**node.labels, label.GPU_PRESENT: "true"} if labelled else node.labels
        return may_land(self.daemonset.pod_spec, node.name, labels)

    def sharing_on(self, node: Node) -> Sharing:
        return read_sharing(self.daemonset, self.configs or {}, [node.labels.get(label.PLUGIN_CONFIG, "")])


def with_tolerations(given: Iterable[Object], nodes: Iterable[Node]) -> list[Object]:
    """Earlier ones stay: they may serve nodes outside this run."""
    tolerations = list(given)
    for node in nodes:
        for taint in blocking_taints(node.taints, tolerations):
            tolerations.append({"key": taint["key"], "operator": "Exists", "effect": taint["effect"]})
    return tolerations


@dataclass(frozen=True)
class PluginPlanner:
    api: Api
    helm: Helm
    cache: Path
    change: PluginChange | None
    working_class: str  # the RuntimeClass by which the nodes reach NVIDIA's runtime today, if they do

    def plan(self, settings: PluginSettings, nodes: Sequence[Node]) -> Wanted:
        plain = manifest.read_plain(self.api)
        installed = read_release(self.api, settings.namespace, settings.release_name) if settings.target else None
        if self.working_class and not (plain or installed):
            settings = replace(settings, values={_CLASS: self.working_class, **settings.values})
        if not settings.target:
            wanted = plan_manifest(settings, plain, nodes)
            return replace(wanted, configs=self._live_configs(wanted.daemonset))
        if self.change and self.change.daemonset and plain:
            plain = DaemonSet(self.change.daemonset)  # without our confinement
        elif installed:
            plain = None
        return self._plan_release(settings, installed, plain, nodes)

    def _plan_release(
        self, settings: PluginSettings, installed: Release | None, plain: DaemonSet | None, nodes: Sequence[Node]
    ) -> Wanted:
        pinned = settings.version or (installed.chart_version if installed else _version_of(plain) if plain else "")
        chart = fetch_chart(self.helm, settings.chart, _CHART, pinned.removeprefix("v") or DEFAULT_VERSION, self.cache)
        if pinned and not same_version(chart.version, pinned):
            raise ClusterError(f"{chart.path} is version {chart.version}, not {pinned}. Set device_plugin_version.")
        carried = (plain and self._live_configs(plain)) or {}
        earlier = self._own_values(installed) if installed else manifest.as_values(plain, carried) if plain else {}
        values = merge(earlier, tree({"image.repository": settings.image_repository}), settings.values)
        given = merge(chart.defaults, values).get("tolerations") or []
        kept = [toleration for toleration in earlier.get("tolerations") or () if toleration not in given]
        if (tolerations := with_tolerations([*given, *kept], nodes)) != given:
            values["tolerations"] = tolerations

        rendered = self.helm.render(settings.namespace, settings.release_name, chart.path, values)
        objects = _objects(rendered)
        daemonsets = standalone_daemonsets(objects)
        plugin = next((daemonset for daemonset in daemonsets if daemonset.component == "plugin"), None)
        if plugin is None:
            raise ClusterError(f"With these values, {chart.name} {chart.version} holds no device plugin.")
        maps = {raw["metadata"]["name"]: raw.get("data") or {} for raw in objects if raw["kind"] == "ConfigMap"}
        before = {"version": installed.chart_version, "values": earlier} if installed else {}
        after = {"version": chart.version, "values": values}
        exists = self.api.find(paths.of("daemonsets", plugin.namespace, plugin.name))
        running = _templates(standalone_daemonsets(_objects(installed.manifest))) if installed else {}
        return Wanted(
            daemonset=plugin,
            version=chart.version,
            changed=before != after or not (installed and installed.status == "deployed" and exists),
            diff=values_diff(before, after, f"Helm release {settings.target}"),
            restarts=before != after and _templates(daemonsets) != running,
            companions=[daemonset for daemonset in daemonsets if daemonset is not plugin],
            configs=maps[name] if (name := config_map_of(plugin)) in maps else self._live_configs(plugin),
            plain=plain,
            chart=chart.path,
            values=values,
            unknown=unknown_values(
                {k: v for k, v in settings.values.items() if k != "nfd"}, chart.defaults, chart.templates
            ),
            lost=manifest.without_a_value(plain, carried) if plain and not installed else (),
        )

    def _own_values(self, installed: Release) -> Object:
        if self.change is None:
            return installed.values
        return {**{k: v for k, v in installed.values.items() if k not in OVERRIDDEN}, **self.change.own_values}

    def _live_configs(self, plugin: DaemonSet) -> dict[str, str] | None:
        return read_plugin_configs(self.api, None, [plugin]).get(plugin.title)


def plan_manifest(settings: PluginSettings, current: DaemonSet | None, nodes: Sequence[Node]) -> Wanted:
    """Of a DaemonSet that exists, only the image, the RuntimeClass and the tolerations change."""
    if settings.values.keys() - {_CLASS}:
        raise ClusterError(f"But for {_CLASS}, device_plugin_values needs device_plugin_method=helm.")
    found = current or DaemonSet(manifest.new_daemonset())
    plugin, (repository, tag) = manifest.plugin_container(found), manifest.repository_and_tag(found)
    image = plugin["image"]
    if settings.version or settings.image_repository:
        tag = f"v{settings.version.removeprefix('v')}" if settings.version else tag
        if not tag:
            raise ClusterError(f"The plugin's image {image} has no tag to keep. Set device_plugin_version.")
        image = f"{settings.image_repository or repository}:{tag}"
    changes = {
        "containers": [{**c, "image": image} if c is plugin else c for c in found.pod_spec["containers"]],
        "tolerations": with_tolerations(found.pod_spec.get("tolerations", ()), nodes),
        _CLASS: settings.values.get(_CLASS, found.pod_spec.get(_CLASS)) or None,
    }
    after = DaemonSet(merge(found.raw, {"spec": {"template": {"spec": changes}}}))
    earlier, later = _shown(current) if current else {}, _shown(after)
    restarts = any(earlier.get(key) != later.get(key) for key in ("image", _CLASS))
    diff = values_diff(earlier, later, after.title)
    return Wanted(after, tag.removeprefix("v"), earlier != later, diff, restarts, plain=current)


def _shown(daemonset: DaemonSet) -> Object:
    spec = {key: daemonset.pod_spec.get(key) for key in ("tolerations", _CLASS)}
    return tree({"image": manifest.plugin_container(daemonset)["image"], **spec})


def _version_of(plain: DaemonSet) -> str:
    image = manifest.plugin_container(plain)["image"]
    found = re.search(r":v?(\d+\.\d+\.\d+)$", image)
    if found is None:
        raise ClusterError(f"The chart wouldn't run the image {image}. Set device_plugin_version.")
    return found[1]


def _objects(text: str) -> list[Object]:
    return [raw for raw in yaml.safe_load_all(text) if raw]


def standalone_daemonsets(objects: Iterable[Object]) -> list[DaemonSet]:
    return [found for raw in objects if raw["kind"] == "DaemonSet" and (found := DaemonSet(raw)).standalone]


def _templates(daemonsets: Iterable[DaemonSet]) -> dict[str, Object]:
    return {daemonset.name: without_placement(daemonset.raw["spec"]["template"]) for daemonset in daemonsets}
