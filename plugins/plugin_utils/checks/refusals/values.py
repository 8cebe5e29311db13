# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the operator's values can work on a node. Where ours can't, the user has set them."""

from __future__ import annotations

from collections.abc import Iterator

from ...cluster.survey import Cluster
from ...kube.api import Object
from ...model.finding import DRIVER, RUNTIME, Finding
from ...model.lookup import dig
from ...model.node import Node, describe_resources
from ...model.workloads import Pod
from ...operator.chosen_values import has_mofed_pods, running_injection
from ...operator.injection import (
    AS_DEFAULT,
    LIST_STRATEGY,
    RUNTIME_MODE,
    Injection,
    has_cdi,
    keeps_cdi_off,
    rewrites_config,
    visible_devices,
)
from ..catalogue import declare

NO_CDI = declare(
    "cdi-unsupported",
    "The device plugin hands out CDI names, and the node's runtime ignores them: GPU pods start without their GPUs.",
    "Set cdi.enabled=false in gpu_operator_values, or give a standalone plugin deviceListStrategy=envvar. Or move the "
    "node to containerd 1.7 or later.",
    layer=RUNTIME,
)
CDI_KEPT_OFF = declare(
    "rke2-cdi-unsupported",
    "On RKE2 and k3s, CDI needs containerd 2.0.",
    "Set cdi.enabled=false in gpu_operator_values, or upgrade first.",
    layer=RUNTIME,
    waivable=True,
)
ENVVAR = declare(
    "cdi-with-envvar-strategy",
    "The plugin names GPUs by UUID while NVIDIA's runtime is in the mode cdi, which resolves only `all`.",
    f"Set {RUNTIME_MODE}=auto in toolkit.env, or {LIST_STRATEGY}=cdi-annotations,cdi-cri in devicePlugin.env.",
    layer=RUNTIME,
    waivable=True,
)
PODS_LOSE_GPUS = declare(
    "visible-devices-pods",
    "Pods get their GPUs from NVIDIA's runtime today, and wouldn't under these values.",
    f"Set {AS_DEFAULT}=true and {RUNTIME_MODE}=auto in toolkit.env. Or set only the second, and give the pods "
    "runtimeClassName: nvidia.",
    layer=RUNTIME,
    waivable=True,
)
NO_MOFED = declare(
    "mofed-never-ready",
    "With RDMA on, the driver pod waits for the Network Operator's MOFED pod, and the cluster has none.",
    "Set driver.rdma.useHostMofed=true in gpu_operator_values, or rdma.useHostMofed in the node's driver group.",
    layer=DRIVER,
    waivable=True,
)


def check_injection(
    node: Node, before: Injection | None, values: Object, chart_version: str, cluster: Cluster
) -> Iterator[Finding]:
    """`before` is how the node's containers get their GPUs today, if they do."""
    after = Injection.of_operator(values, chart_version)
    if after.by_cdi and not has_cdi(node.runtime):
        yield NO_CDI(node.name, "", [f"The runtime is {node.runtime}", "cdi.enabled is on"])
    elif dig(values, "cdi.enabled") and keeps_cdi_off(node.runtime):
        yield CDI_KEPT_OFF(node.name, "", [f"The runtime is {node.runtime}", "cdi.enabled is on"])
    if not (after.by_cdi or after.any_device):
        yield ENVVAR(None, "", [f"{RUNTIME_MODE} is cdi", f"{LIST_STRATEGY} is not CDI alone"])
    elif before:
        classes = {name for name, handler in cluster.runtime_handlers.items() if handler.startswith("nvidia")}
        classes |= {"nvidia", dig(values, "operator.runtimeClass", "nvidia")}
        lost = [
            f"{pod.title}: {_asks_for(pod)}"
            for pod in cluster.pods_on(node.name)
            if not (pod.component or pod.operand or pod.finished)
            and before.serves(pod, classes)
            and not after.serves(pod, classes)
        ]
        if lost:
            yield PODS_LOSE_GPUS(node.name, "", lost)


def check_default_lasts(node: Node, host: Injection | None) -> Iterator[Finding]:
    """`host` is how the host's own toolkit, which is about to go, serves the node's containers."""
    if host and host.by_default and rewrites_config(node.runtime):
        yield PODS_LOSE_GPUS(
            node.name,
            "NVIDIA's runtime is the default today. On k3s and RKE2 the operator's toolkit can't make itself that.",
            [f"The runtime is {node.runtime}"],
            fix="Give the pods that use a GPU runtimeClassName: nvidia, the device plugin too. Then take "
            "default-runtime out of the node's k3s or RKE2 settings and templates, and restart that service.",
        )


def check_toolkit_change(values: Object, chart_version: str, cluster: Cluster) -> Iterator[Finding]:
    """A release reaches every node that runs the operator's toolkit, also those that this run leaves alone."""
    before = running_injection(cluster)
    if values and before and before != Injection.of_operator(values, chart_version):
        for name, node in cluster.nodes.items():
            if cluster.operands_on(name, "toolkit"):
                yield from check_injection(node, before, values, chart_version, cluster)


def _asks_for(pod: Pod) -> str:
    return describe_resources(pod.gpus) if pod.gpus else f"NVIDIA_VISIBLE_DEVICES={visible_devices(pod)}"


def check_mofed(node: Node, driver: Object, cluster: Cluster) -> Iterator[Finding]:
    """`driver` is in the shape of an NVIDIADriver's spec."""
    if dig(driver, "rdma.enabled") and not (dig(driver, "rdma.useHostMofed") or has_mofed_pods(cluster)):
        yield NO_MOFED(node.name, "", ["rdma.enabled is on", "rdma.useHostMofed is off"])
