# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What stands against the plugin, on a host and in the cluster."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace

from ...checks import run_kinds as kinds
from ...checks.driver_target import check_driver_target, module_type_for
from ...checks.problems import from_problem
from ...checks.refusals.losses import ISOLATION
from ...checks.refusals.runtime import check_managed
from ...cluster.plan import RESUME
from ...cluster.survey import Cluster
from ...engine.proof import gets_operator_plugin
from ...model.finding import Finding
from ...model.lookup import name_of, some
from ...model.node import Node, describe_resources, gpu_resources
from ...model.sharing import MPS, config_faults, config_map_of
from ...runtime.plan import HANDLER
from .plan import DEFAULT, PRESENT, Layers, handler_of
from .release import Wanted

_VALUES_FIX = "Correct it in device_plugin_values."
_VERSION_FIX = "Choose another gpu_host_driver_version for the host."


def check_host(plan: Layers, wanted: Wanted, cluster: Cluster, has_repository: bool) -> Iterator[Finding]:
    """Only the lowest layer that is in the way."""
    host, name = plan.host, name_of(plan.host)
    if gets_operator_plugin(cluster.nodes[name], cluster.policy) or cluster.operands_on(name, "plugin"):
        yield kinds.OPERATOR_PLUGIN(name, "", [pod.title for pod in cluster.operands_on(name, "plugin")])
    elif not (host.has_host_driver or plan.driver):
        fix = "Name one in gpu_host_driver_version. Or let the operator bring it, with `install`."
        yield kinds.DRIVER_NOT_WORKING(name, "The host has no NVIDIA driver.", fix=fix)
    elif not plan.driver and (host.facts.mismatch or host.facts.smi.status != "ok"):
        versions = [f"{place}: {version}" for place, version in asdict(host.facts.versions).items() if version]
        answer = f"nvidia-smi: {host.facts.smi.message or host.facts.smi.status}"
        yield kinds.DRIVER_NOT_WORKING(name, "", [answer, *versions])
    elif plan.driver or plan.toolkit or plan.runtime:
        yield from (from_problem(name, p) for p in host.rehearsal.problems if p.id != "runtime-toolkit-missing")
        if not host.rehearsal.toolkit_offered and not has_repository:
            yield kinds.TOOLKIT_UNAVAILABLE(name)
        if plan.driver:
            yield from (
                replace(f, fix=_VERSION_FIX) for f in check_driver_target(plan.driver, module_type_for(host), [host])
            )
        if plan.runtime and plan.action != RESUME:
            yield from check_managed(host)
            yield from _check_runtime(plan, wanted, cluster)


def _check_runtime(plan: Layers, wanted: Wanted, cluster: Cluster) -> Iterator[Finding]:
    name = name_of(plan.host)
    classes = {pod.runtime_class for pod in cluster.pods_on(name) if pod.component == "plugin"} - {""}
    if plan.runtime == DEFAULT and classes:
        summary = "NVIDIA's runtime would become the default, and so give GPUs to pods that request none."
        evidence = [f"Today the plugin reaches it by the RuntimeClass {min(classes)}"]
        yield ISOLATION(name, summary, evidence, fix="Keep runtimeClassName in device_plugin_values.")
    elif plan.runtime == PRESENT and (handler := handler_of(wanted, cluster)) != HANDLER:
        summary = f"The RuntimeClass {wanted.runtime_class} names {handler}, which the host has no handler for."
        yield kinds.PLUGIN_CANNOT_LAND(
            name, summary, fix=f"Name a RuntimeClass that is new, or has the handler {HANDLER}."
        )


def check_plugin(wanted: Wanted, nodes: Sequence[Node], served: Collection[str], cluster: Cluster) -> Iterator[Finding]:
    """A DaemonSet knows nothing of --limit, so every node counts that it lands on, or has `served`."""
    if cluster.record and not cluster.record.finished:
        yield kinds.MIGRATION_UNFINISHED(None)
    if wanted.lost:
        summary = "The plain DaemonSet has settings that the chart has no value for."
        fix = "Take them out of the DaemonSet. Or keep it, with device_plugin_method=manifest."
        yield kinds.OTHER_PLUGIN(None, summary, wanted.lost, fix=fix)
    ours, known = {node.name for node in nodes}, list(filter(None, (wanted.daemonset, wanted.plain)))
    for node in cluster.nodes.values():
        stays = node.name in served and node.had_gpus and not wanted.moves  # it can't wait for our label
        if not wanted.lands_on(node, labelled=node.name in ours and not stays):
            if node.name in ours or stays:
                summary = "The plugin's node selector or affinity would take it off a node that it serves." * stays
                yield kinds.PLUGIN_CANNOT_LAND(node.name, summary, [f"DaemonSet {wanted.daemonset.title}"])
            continue
        plugins = [pod for pod in cluster.pods_on(node.name) if pod.component == "plugin"]
        if node.name not in ours and any(pod.operand for pod in plugins):
            yield kinds.OPERATOR_PLUGIN(node.name, "", [pod.title for pod in plugins])
        elif others := [pod.title for pod in plugins if not pod.operand and not any(d.owns(pod) for d in known)]:
            yield kinds.OTHER_PLUGIN(node.name, "", others)
        elif not plugins and gpu_resources(node.allocatable) and node.name not in cluster.turns:
            offer = f"The node offers {describe_resources(node.allocatable)}, and runs no plugin of NVIDIA's"
            yield kinds.OTHER_PLUGIN(node.name, "", [offer])


def check_configs(wanted: Wanted, nodes: Sequence[Node], has_gfd: bool, serving: bool) -> Iterator[Finding]:
    """The configs of these nodes, as the plugin will read them."""
    if wanted.configs is None:
        missing = f"The ConfigMap {wanted.daemonset.namespace}/{config_map_of(wanted.daemonset)} doesn't exist."
        yield kinds.PLUGIN_CONFIG(None, missing, fix=_VALUES_FIX)
        return
    users: dict[str, list[str]] = {}
    for node in nodes:
        users.setdefault(wanted.sharing_on(node).config_of(node), []).append(node.name)
    for name, names in sorted(users.items()):
        faults = config_faults(wanted.configs[name]) if name in wanted.configs else ["it doesn't exist"] * bool(name)
        if faults:
            summary = f"The plugin wouldn't start with the config {name}, on {some(names)}."
            yield kinds.PLUGIN_CONFIG(None, summary, faults)
    if any(wanted.sharing_on(node).method(node) == MPS for node in nodes):
        if not any(daemonset.component == "gfd" for daemonset in wanted.companions) and not has_gfd:
            yield kinds.PLUGIN_CONFIG(None, "MPS needs GFD, whose label places its daemon.", fix="Set gfd.enabled.")
        elif serving and not has_gfd and not wanted.moves:
            summary = "A new GFD would start the MPS daemon on every node at once."
            yield kinds.PLUGIN_CONFIG(None, summary, fix="Set gfd.enabled in one run, and add MPS in the next.")
