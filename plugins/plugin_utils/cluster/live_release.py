# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The operator's release as its objects show it, where a GitOps controller deploys it.

Argo CD stores no release, and one that another controller stores says nothing of its patches or of what has arrived.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from ..kube.api import Object
from ..kube.releases import Release
from ..kube.values import lookup, merge, tree
from ..model.owner import POLICY, Owner, title_of
from ..model.workloads import DaemonSet, Pod, release_of
from ..state.labels import our_labels
from .controller import operator_namespace

CHART = "gpu-operator"
_LABELS_OF_THE_CHART = ("helm.sh/chart", "app.kubernetes.io/managed-by")
# Flux appends a digest, whose `+` the label has as `_`.
_VERSION = re.compile(r"-(v?\d+\.\d+\.\d+[^_]*)")


def live_release(
    policy: Object,
    drivers: Iterable[Object],
    daemonsets: Sequence[DaemonSet],
    pods: Iterable[Pod],
    owners: Mapping[str, Owner],
    plugin_configs: Mapping[str, str],
) -> Release | None:
    """Its values include the chart's defaults. None if the ClusterPolicy doesn't come from NVIDIA's chart."""
    labels = lookup(policy, "metadata.labels", {})
    version = _VERSION.search(labels.get("helm.sh/chart", ""))
    if version is None or labels.get("app.kubernetes.io/component") != CHART:
        return None
    namespace, name = release_of(policy) or (
        operator_namespace(policy, pods) or CHART,
        labels.get("app.kubernetes.io/instance", CHART),
    )
    values = _as_values(policy["spec"])
    if values["driver"].pop("useNvidiaDriverCRD", False):
        default = next((raw for raw in drivers if _is_the_charts(raw, owners)), None)
        mode = {"enabled": True, "deployDefaultCR": default is not None}
        values["driver"]["nvidiaDriverCRD"] = {**mode, **tree({"nodeSelector": lookup(default, "spec.nodeSelector")})}
    has_nfd = any(d.component == "nfd-worker" and d.instance == (namespace, name) for d in daemonsets)
    values = merge(values, tree({"nfd.enabled": has_nfd, "devicePlugin.config.data": dict(plugin_configs)}))
    return Release(name, namespace, chart=CHART, chart_version=version[1], values=values)


def _as_values(spec: Object) -> Object:
    """The chart copies nearly every value to the field of the same name."""
    values = merge({"driver": {}}, spec)
    upgrades = lookup(values, "driver.upgradePolicy", {})
    if "podDeletion" in upgrades:
        upgrades["gpuPodDeletion"] = upgrades.pop("podDeletion")
    for name in _LABELS_OF_THE_CHART:
        lookup(values, "daemonsets.labels", {}).pop(name, None)
    return values


def _is_the_charts(driver: Object, owners: Mapping[str, Owner]) -> bool:
    name = driver["metadata"]["name"]
    same_owner = owners.get(title_of("NVIDIADriver", name)) == owners[POLICY]
    return name == "default" and same_owner and not our_labels(driver)
