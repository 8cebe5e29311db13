# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The Helm values that we choose where the chart's default wouldn't work. The user's own are never changed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..cluster.survey import Cluster
from ..kube.api import Object
from ..kube.chart import Chart
from ..kube.values import env, env_of, lookup, merge, tree
from .injection import AS_DEFAULT, AS_DEFAULT_ALIASES, RUNTIME_MODE, Injection, has_cdi, keeps_cdi_off
from .settings import OperatorSettings

_MOFED_CONTAINER = "mofed-container"  # of the Network Operator's driver pod


@dataclass(frozen=True)
class Chosen:
    name: str  # a value's path, or a variable in toolkit.env
    value: bool | str
    reason: str

    @property
    def values(self) -> Object:
        return tree({self.name: self.value} if "." in self.name else {"toolkit.env": env({self.name: str(self.value)})})

    def __str__(self) -> str:
        return f"{self.name}={str(self.value).lower()}{'' if '.' in self.name else ' in toolkit.env'}: {self.reason}."


def choose_values(values: Object, chart: Chart, settings: OperatorSettings, cluster: Cluster) -> list[Chosen]:
    """What to lay over `values`, which Helm would be given otherwise."""
    before = running_injection(cluster)
    chosen = [*_cdi(values, chart, cluster), *_mofed(values, settings, cluster)]
    chosen += _alias(values, settings.values if before else values)  # a running toolkit changes only when asked to
    if before:
        values = merge(values, *(choice.values for choice in chosen))
        after = Injection.of_operator(merge(chart.defaults, values), chart.version)
        if before.by_default > after.by_default or before.any_device > after.any_device:
            chosen += [*_alias(values, values), *keeping(before, values)]
    return chosen


def keeping(today: Injection, stated: Object) -> list[Chosen]:
    """What keeps NVIDIA's runtime as it is today, with or without CDI, but for what is stated."""
    variables = env_of(stated, "toolkit.env")
    chosen = []
    if not variables.keys() & {AS_DEFAULT, *AS_DEFAULT_ALIASES}:
        reason = f"NVIDIA's runtime is {'' if today.by_default else 'not '}the default today, and stays so"
        chosen.append(Chosen(AS_DEFAULT, str(today.by_default).lower(), reason))
    if today.any_device and RUNTIME_MODE not in variables:
        chosen.append(Chosen(RUNTIME_MODE, "auto", "NVIDIA_VISIBLE_DEVICES goes on taking an index or a UUID"))
    return chosen


def running_injection(cluster: Cluster) -> Injection | None:
    """None unless the operator runs a toolkit."""
    if cluster.policy is None or not lookup(cluster.policy, "spec.toolkit.enabled", True):
        return None
    release = cluster.operator_release
    return Injection.of_operator(cluster.policy["spec"], release.chart_version if release else "")


def has_mofed_pods(cluster: Cluster) -> bool:
    return any(c["name"] == _MOFED_CONTAINER for d in cluster.daemonsets for c in d.pod_spec["containers"])


def _cdi(values: Object, chart: Chart, cluster: Cluster) -> Iterator[Chosen]:
    if lookup(values, "cdi.enabled") is not None or not lookup(chart.defaults, "cdi.enabled"):
        return
    if cluster.policy and not lookup(cluster.policy, "spec.cdi.enabled"):
        yield Chosen("cdi.enabled", False, "it is off today, and this chart's default would turn it on")
        return
    nodes = cluster.gpu_nodes or cluster.nodes  # before the first install, nothing may say which have a GPU
    lacking = {name: node.runtime for name, node in nodes.items() if not _takes_cdi(node.runtime)}
    # Containers that were given CDI names would restart without their GPUs.
    in_use = any(cluster.operands_on(name, "plugin") for name in nodes if name not in lacking)
    if lacking and not in_use:
        yield Chosen("cdi.enabled", False, f"{min(lacking)} runs {lacking[min(lacking)]}, which takes no CDI names")


def _takes_cdi(runtime: str) -> bool:
    return has_cdi(runtime) and not keeps_cdi_off(runtime)


def _alias(values: Object, own: Object) -> Iterator[Chosen]:
    """Under CDI the controller sets the toolkit's first name for this setting, which hides the others."""
    stated = env_of(own, "toolkit.env")
    alias = next((name for name in AS_DEFAULT_ALIASES if stated.get(name)), None)
    if alias and AS_DEFAULT not in stated and env_of(values, "toolkit.env").get(AS_DEFAULT) != stated[alias]:
        yield Chosen(AS_DEFAULT, stated[alias], f"the operator would override {alias}")


def _mofed(values: Object, settings: OperatorSettings, cluster: Cluster) -> Iterator[Chosen]:
    """Without either, the driver's pod waits for MOFED for ever."""
    wanted = lookup(values, "driver.rdma.enabled") or any(lookup(g.spec, "rdma.enabled") for g in settings.groups)
    if wanted and lookup(values, "driver.rdma.useHostMofed") is None and not has_mofed_pods(cluster):
        serving = any(pod.ready for pod in cluster.pods if pod.operand and pod.component == "driver")
        if not (serving and lookup(cluster.policy, "spec.driver.rdma.enabled")):  # it would restart them for nothing
            yield Chosen("driver.rdma.useHostMofed", True, "no Network Operator supplies MOFED")
