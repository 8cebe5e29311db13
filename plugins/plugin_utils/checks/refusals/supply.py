# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the node will have a driver afterwards."""

from __future__ import annotations

from collections.abc import Iterator

from ...cluster.plan import CLEAN_AGAIN, MIGRATE, MigrationPlan, NodePlan
from ...cluster.survey import Cluster
from ...kube.api import Object
from ...kube.values import merge
from ...model.finding import DRIVER, Finding
from ...model.hosts import Host
from ...model.lookup import dig, name_of
from ...model.node import Node
from ...model.selectors import drivers_selecting
from ...operator.images import has_licence, system_tag
from .. import next_boot, tables
from ..catalogue import declare
from ..driver_target import check_downgrade, check_driver_target

_KEEP = "set gpu_driver_owner=host to keep the driver on the host"
_BUILT_IN_THE_POD = {"gds": "nvidia_fs", "gdrcopy": "gdrdrv"}  # a setting, and its module
_OPEN_BY_DEFAULT = 560  # the first branch in which kernelModuleType=auto prefers the open module

NO_IMAGE = declare(
    "no-driver-image",
    "NVIDIA publishes no driver image for this operating system.",
    f"Name a repository with your own image in gpu_operator_driver_repository, or {_KEEP}.",
    layer=DRIVER,
)
OLD_OS = declare(
    "os-release-unsupported",
    "NVIDIA doesn't build current driver images for this release of the operating system.",
    f"Upgrade the node, name your own image in gpu_operator_driver_repository, or {_KEEP}.",
    layer=DRIVER,
    waivable=True,
)
UNSIGNED = declare(
    "secure-boot-unsigned",
    "Secure Boot is on, and rejects the unsigned module that the driver pod builds.",
    "For signed modules, set driver.usePrecompiled=true in gpu_operator_values, and gpu_driver_version to a branch "
    f'such as "580". Or turn Secure Boot off, or {_KEEP}.',
    layer=DRIVER,
    waivable=True,
)
VGPU = declare(
    "vgpu-guest",
    "A vGPU guest needs a driver image of your own and a licence.",
    "Set gpu_operator_driver_repository. Put the licence into a Secret in the operator's namespace, and name it as "
    "driver.licensingConfig.secretName in gpu_operator_values; for the operator v25.3 it is a ConfigMap, named as "
    f"driver.licensingConfig.configMapName. Or {_KEEP}.",
    layer=DRIVER,
    waivable=True,
)
CONFLICT = declare(
    "driver-settings-conflict",
    "The operator makes no working driver pod from these settings together.",
    "GDS and GDRCopy can't be used with usePrecompiled, and GDS needs kernelModuleType=open. Change one of them in "
    f"gpu_operator_values or in the node's driver group, or {_KEEP}.",
    layer=DRIVER,
)
JETSON = declare(
    "jetson-unsupported",
    "The GPU Operator doesn't support Jetson, whose driver is a part of the operating system.",
    "Leave the node out: gpu_skip_nodes=NODE_NAME. It keeps the standalone plugin, so the migration stays unfinished.",
    layer=DRIVER,
)


def driver_settings(values: Object, node: Node, cluster: Cluster) -> Object:
    """In the shape of an NVIDIADriver's spec: that of the one that selects the node, or else the chart's values."""
    by_object = dig(values, "driver.useNvidiaDriverCRD")  # a ClusterPolicy's spec says it like this
    if by_object or dig(values, "driver.nvidiaDriverCRD.enabled"):
        for driver in drivers_selecting(node.labels, cluster.drivers):
            if by_object or driver["metadata"]["name"] != "default":  # the chart makes that one from the values
                return driver["spec"]
    return {**dig(values, "driver", {}), "gds": values.get("gds"), "gdrcopy": values.get("gdrcopy")}


def check(step: NodePlan, plan: MigrationPlan, cluster: Cluster) -> Iterator[Finding]:
    host = step.host
    if host.facts.platform == "jetson":
        yield JETSON(name_of(host), "", ["The host runs NVIDIA's L4T"])
    elif plan.choices.driver_owner == "host":
        rehearsed = {problem.id for problem in host.rehearsal.problems}
        if step.action == MIGRATE and next_boot.NO_MODULE.id not in rehearsed:
            yield from next_boot.check_host_module(host)
    elif plan.effective_values:
        driver = driver_settings(plan.effective_values, cluster.nodes[name_of(host)], cluster)
        yield from next_boot.check_headers(host, driver)
        if step.action != CLEAN_AGAIN:  # there, the operator's driver has shown that it runs
            yield from _check_image(host, driver, plan.chart_version)
            yield from _check_conflicts(
                host, driver, bool(dig(plan.effective_values, "driver.nvidiaDriverCRD.enabled"))
            )
            yield from check_driver_target(str(driver.get("version") or ""), driver.get("kernelModuleType"), [host])
        if step.action == MIGRATE:
            yield from check_downgrade(name_of(host), host.driver_version, str(driver.get("version") or ""))


def _check_image(host: Host, driver: Object, chart_version: str) -> Iterator[Finding]:
    node, system, release = name_of(host), (host.facts.os.id or ""), (host.facts.os.version_id or "")
    repository = str(driver.get("repository") or tables.STOCK_REPOSITORY).rstrip("/")
    stock = repository == tables.STOCK_REPOSITORY
    tag = f"{driver.get('version')}-{system_tag(system, release, chart_version)}"
    image = f"{repository}/{driver.get('image') or 'driver'}:{tag}"
    if stock and release not in tables.STOCK_IMAGES.get(system, ()):
        kind = OLD_OS if system in tables.STOCK_IMAGES else NO_IMAGE
        yield kind(node, f"NVIDIA publishes no driver image for {system} {release}.", [f"The node would pull {image}"])
    if host.facts.secure_boot and not driver.get("usePrecompiled"):
        loaded = [name for name in _BUILT_IN_THE_POD.values() if name in host.facts.modules_loaded]
        fix = f"Signed images lack {' and '.join(loaded)}. Turn Secure Boot off, or {_KEEP}." if loaded else ""
        evidence = ["driver.usePrecompiled is off", "The host's signing key is of no use to the pod"]
        yield UNSIGNED(node, "", evidence, fix=fix)
    if chart_version.removeprefix("v").startswith("25.3."):  # its CRD drops that field in silence
        driver = merge(driver, {"licensingConfig": {"secretName": None}})
    licence = has_licence(driver)
    if host.facts.platform == "vgpu" and (stock or not licence):
        evidence = [f"{image} is the public image" if stock else "", "" if licence else "No licence is configured"]
        yield VGPU(node, "", evidence)


def _check_conflicts(host: Host, driver: Object, by_object: bool) -> Iterator[Finding]:
    """`by_object`: an NVIDIADriver runs the driver, and its controller takes only `open` for the open module."""
    wanted = [setting for setting in _BUILT_IN_THE_POD if dig(driver, f"{setting}.enabled")]
    module, branch = driver.get("kernelModuleType") or "auto", tables.branch_of(str(driver.get("version")))
    chosen_anyway = module == "auto" and not by_object and (branch or _OPEN_BY_DEFAULT) >= _OPEN_BY_DEFAULT
    if wanted and driver.get("usePrecompiled"):
        yield CONFLICT(name_of(host), "", ["usePrecompiled is on", *(f"{name}.enabled is on" for name in wanted)])
    elif "gds" in wanted and module != tables.OPEN and not chosen_anyway:
        yield CONFLICT(name_of(host), "", ["gds.enabled is on", f"kernelModuleType is {module}"])
