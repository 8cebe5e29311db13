# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a migration would lose without anyone noticing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...cluster.counts import due_resources
from ...cluster.plan import MIGRATE, RESUME, Choices, MigrationPlan, NodePlan
from ...cluster.survey import Cluster
from ...kube.api import Object
from ...kube.values import env_of
from ...model.finding import DRIVER, PLUGIN, RUNTIME, WARNING, Finding
from ...model.hosts import Host
from ...model.lookup import dig, gpus_short, name_of, own_gpus
from ...model.node import Node, describe_resources, gpu_resources
from ...model.sharing import Sharing, devices_of
from ...operator.injection import LIST_STRATEGY, Injection
from ...state import labels as label
from ..catalogue import declare
from .supply import driver_settings
from .values import check_default_lasts, check_injection, check_mofed

BASELINE = declare(
    "unhealthy-baseline",
    "The node is unhealthy now, so what it offers can't be the measure of its return.",
    "Cure it first (the diagnose playbook says how), or state what it must offer in gpu_expected_resources, "
    "such as {nvidia.com/gpu: 8}.",
    layer=PLUGIN,
)
PROCESSES = declare(
    "host-gpu-processes",
    "Processes outside Kubernetes use a GPU. No drain moves them, and the reboot ends them.",
    "Stop them, or set gpu_allow_host_processes=true.",
)
RDMA = declare(
    "rdma-would-be-lost",
    "nvidia_peermem is loaded, and the operator is not set to load it: GPUDirect RDMA would stop working.",
    "Set gpu_operator_rdma=true.",
    layer=DRIVER,
    waivable=True,
)
GDS = declare(
    "gds-would-be-lost",
    "nvidia_fs is loaded, and the operator is not set to load it: GPUDirect Storage would stop working.",
    "Set gds.enabled=true and driver.kernelModuleType=open in gpu_operator_values.",
    layer=DRIVER,
    waivable=True,
)
GDRCOPY = declare(
    "gdrcopy-would-be-lost",
    "gdrdrv is loaded, and the operator is not set to load it: GDRCopy would stop working.",
    "Set gdrcopy.enabled in gpu_operator_values.",
    layer=DRIVER,
    waivable=True,
)
NO_DEFAULT_CONFIG = declare(
    "plugin-config-unselected",
    "The operator's plugin wouldn't use the config by which the node shares its GPUs, so it would offer another count.",
    "Set devicePlugin.config.default, or label the node with nvidia.com/device-plugin.config. If the count is to "
    "change, state the new one in gpu_expected_resources.",
    layer=PLUGIN,
    waivable=True,
    harmless="The node selects no config, and shares no GPU today either.",
)
STRATEGY = declare(
    "mig-strategy-differs",
    "Under the operator's MIG strategy, the node's slices would be offered under other names than it must offer.",
    "Set mig.strategy in gpu_operator_values. It holds for all nodes: to change this node's names, state the new "
    "ones in gpu_expected_resources.",
    layer=PLUGIN,
)
ISOLATION = declare(
    "isolation-would-be-lost",
    "The host's toolkit ignores NVIDIA_VISIBLE_DEVICES in unprivileged pods. The operator's would give them any GPU.",
    "Set ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED=false in toolkit.env. Without CDI, also set "
    "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS=true there, and DEVICE_LIST_STRATEGY=volume-mounts in "
    "devicePlugin.env.",
    layer=RUNTIME,
    waivable=True,
)
HANDLER = declare(
    "runtime-handler-would-be-lost",
    "Pods use a RuntimeClass whose handler goes with the host's toolkit, and the operator adds none of that name.",
    "Set operator.runtimeClass in gpu_operator_values to the handler's name, or move those pods to a RuntimeClass "
    "with the handler nvidia. With a runtime other than containerd, also set NVIDIA_RUNTIME_NAME in toolkit.env to it.",
    layer=RUNTIME,
    waivable=True,
)

_ACCEPT_ENVVAR = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
_ACCEPT_MOUNTS = "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS"
_COMPANIONS = (("nvidia_peermem", "rdma", RDMA), ("nvidia_fs", "gds", GDS), ("gdrdrv", "gdrcopy", GDRCOPY))


def check_baseline(step: NodePlan, cluster: Cluster) -> Iterator[Finding]:
    host, node = step.host, cluster.nodes[name_of(step.host)]
    offers = f"The node offers {describe_resources(node.allocatable)}"
    faults = []
    if step.resources is None:
        faults.append(f"{offers}, of a capacity of {describe_resources(node.capacity)}")
        faults.append("" if node.ready else "The Node is not Ready")
    elif step.action == MIGRATE and not host.expected_resources:
        if node.allocatable != step.resources:
            faults.append(f"{offers}; the record says {describe_resources(step.resources)}")
        elif gpus_short(host, node, node.allocatable):
            faults.append(f"{offers}, and has {len(own_gpus(host))} GPUs on the PCI bus")
        if host.facts.mismatch:
            versions = host.facts.versions
            faults.append(f"The loaded module is {versions.loaded}, and the library {versions.library}")
    if faults:
        yield BASELINE(node.name, "", faults)


def check_processes(host: Host, choices: Choices) -> Iterator[Finding]:
    """For a host that is going to reboot."""
    processes = host.facts.gpu_processes
    if processes and not choices.allow_host_processes:
        yield PROCESSES(name_of(host), "", (f"{process.name} (PID {process.pid})" for process in processes))


def check(step: NodePlan, plan: MigrationPlan, cluster: Cluster) -> Iterator[Finding]:
    host, node = step.host, cluster.nodes[name_of(step.host)]
    if step.action == RESUME or not plan.effective_values:
        return
    if plan.choices.driver_owner != "host":
        driver = driver_settings(plan.effective_values, node, cluster)
        for module, setting, kind in _COMPANIONS:
            if module in host.facts.modules_loaded and not dig(driver, f"{setting}.enabled"):
                yield kind(node.name, "", [f"{module} is loaded", f"{setting}.enabled is off"])
        yield from check_mofed(node, driver, cluster)
    before = Injection.of_host(host.facts.runtime)
    yield from check_injection(node, before, plan.effective_values, plan.chart_version, cluster)
    yield from check_default_lasts(node, before)
    yield from (other_names := list(_check_strategy(step, plan.effective_values)))
    if not (other_names or any(check_baseline(step, cluster))):  # either would explain another count
        yield from _check_sharing(step, node, plan)
    if not cluster.operands_on(node.name, "toolkit"):
        yield from _check_toolkit(host, plan.effective_values, cluster)
        yield from _check_isolation(host, plan)


def _check_strategy(step: NodePlan, values: Object) -> Iterator[Finding]:
    if step.resources and any(gpu.mig_devices for gpu in own_gpus(step.host)):
        strategy = dig(values, "mig.strategy", "single")
        if (strategy == "mixed") != any(name.startswith(label.MIG_RESOURCE) for name in step.resources):
            evidence = [f"mig.strategy is {strategy}", f"The node must offer {describe_resources(step.resources)}"]
            yield STRATEGY(name_of(step.host), "", evidence)


def _check_toolkit(host: Host, values: Object, cluster: Cluster) -> Iterator[Finding]:
    """What the host's toolkit does today, and the operator's wouldn't."""
    added = {dig(values, "operator.runtimeClass", "nvidia"), "nvidia-cdi", "nvidia-legacy"}
    lost = {found.name for found in host.facts.runtime.handlers if found.owner == "host"} - added
    classes = {name: handler for name, handler in cluster.runtime_handlers.items() if handler in lost}
    pods = [
        f"{pod.title}: RuntimeClass {pod.runtime_class}, handler {classes[pod.runtime_class]}"
        for pod in (cluster.pods if classes else ())
        if pod.runtime_class in classes and not (pod.component or pod.operand or pod.finished)
    ]
    if pods:
        yield HANDLER(name_of(host), "", pods)


def _check_isolation(host: Host, plan: MigrationPlan) -> Iterator[Finding]:
    """Without CDI, a toolkit that ignores the variable must get the plugin's answer as mounts."""
    if not host.facts.runtime.restricts_envvar:
        return
    values = plan.effective_values
    needed: dict[tuple[str, str], tuple[str, ...]] = {("toolkit", _ACCEPT_ENVVAR): ("false", "0")}
    if not Injection.of_operator(values, plan.chart_version).by_cdi:
        needed |= {("toolkit", _ACCEPT_MOUNTS): ("true", "1"), ("devicePlugin", LIST_STRATEGY): ("volume-mounts",)}
    lacking = [
        f"{part}.env lacks {name}={right[0]}"
        for (part, name), right in needed.items()
        if env_of(values, f"{part}.env").get(name, "").lower() not in right
    ]
    if lacking:
        yield ISOLATION(name_of(host), "", lacking)


def _check_sharing(step: NodePlan, node: Node, plan: MigrationPlan) -> Iterator[Finding]:
    """Otherwise the node would fail its count, after the purge."""
    values, must = plan.effective_values, gpu_resources(step.resources or {})
    sharing, name = Sharing.of_operator(values, plan.plugin_configs), dig(values, "devicePlugin.config.name")
    chosen = sharing.config_of(node)
    due, evidence = gpu_resources(due_resources(step.host, node, sharing) or {}), [f"Its config: {chosen or 'none'}"]
    plain = Sharing(sharing.mig_strategy).offered(devices_of(own_gpus(step.host)), node) or {}
    shares = due != plain or any(count > plain.get(resource, 0) for resource, count in must.items())
    # With fewer GPUs than the bus has, the user has stated the count, and we can only see that it is possible.
    fits = due == must or (step.host.expected_resources and sharing.devices(must, node) and _total(must) < _total(due))
    if must and due and shares and not fits:
        summary = f"The node would offer {describe_resources(due)}, and must offer {describe_resources(must)}."
        yield NO_DEFAULT_CONFIG(node.name, summary, evidence)
    elif chosen and chosen not in sharing.configs:
        yield NO_DEFAULT_CONFIG(node.name, f"The ConfigMap {name} has no config {chosen}.", sorted(sharing.configs))
    elif name and not (dig(values, "devicePlugin.config.default") or label.PLUGIN_CONFIG in node.labels):
        summary = f"No config of the ConfigMap {name} applies to the node."
        yield NO_DEFAULT_CONFIG(node.name, summary, evidence, severity=WARNING)


def _total(resources: Mapping[str, int]) -> int:
    return sum(resources.values())
