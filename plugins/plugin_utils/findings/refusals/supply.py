# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether the node will have a driver afterwards."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._cluster.api import Object
from ....module_utils._cluster.images import has_licence
from ....module_utils._cluster.node import Node
from ....module_utils._cluster.selectors import drivers_selecting
from ....module_utils._cluster.survey import Cluster
from ...hosts import Host
from ...migration.model import CLEAN_AGAIN, MIGRATE, MigrationPlan, NodePlan
from .. import next_boot, tables
from ..catalogue import declare
from ..driver_target import check_driver_target
from ..finding import DRIVER, Finding
from ..lookup import dig, name_of

_KEEP = "set gpu_driver_owner=host to keep the driver on the host"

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
    f"Set driver.usePrecompiled in gpu_operator_values for signed modules, turn Secure Boot off, or {_KEEP}.",
    layer=DRIVER,
    waivable=True,
)
VGPU = declare(
    "vgpu-guest",
    "A vGPU guest needs a driver image of your own and a licence.",
    f"Set gpu_operator_driver_repository, and driver.licensingConfig.secretName in gpu_operator_values; or {_KEEP}.",
    layer=DRIVER,
    waivable=True,
)
JETSON = declare(
    "jetson-unsupported",
    "The GPU Operator doesn't support Jetson, whose driver is a part of the operating system.",
    "Leave the node out, and keep the standalone plugin on it.",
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
    if host.facts.get("platform") == "jetson":
        yield JETSON(name_of(host), "", ["The host runs NVIDIA's L4T"])
    elif plan.choices.driver_owner == "host":
        if step.action == MIGRATE:
            yield from next_boot.check_host_module(host)
    elif plan.effective_values:
        driver = driver_settings(plan.effective_values, cluster.nodes[name_of(host)], cluster)
        yield from next_boot.check_headers(host, driver)
        if step.action != CLEAN_AGAIN:  # there, the operator's driver has shown that it runs
            yield from _check_image(host, driver)
            yield from check_driver_target(str(driver.get("version") or ""), driver.get("kernelModuleType"), [host])


def _check_image(host: Host, driver: Object) -> Iterator[Finding]:
    node, system, release = name_of(host), dig(host.facts, "os.id", ""), dig(host.facts, "os.version_id", "")
    repository = str(driver.get("repository") or tables.STOCK_REPOSITORY).rstrip("/")
    stock = repository == tables.STOCK_REPOSITORY
    image = f"{repository}/{driver.get('image') or 'driver'}:{driver.get('version')}-{system}{release}"
    if stock and release not in tables.STOCK_IMAGES.get(system, ()):
        kind = OLD_OS if system in tables.STOCK_IMAGES else NO_IMAGE
        yield kind(node, f"NVIDIA publishes no driver image for {system} {release}.", [f"The node would pull {image}"])
    if host.facts.get("secure_boot") and not driver.get("usePrecompiled"):
        yield UNSIGNED(node, "", ["driver.usePrecompiled is off", "The host's signing key is of no use to the pod"])
    licence = has_licence(driver)
    if host.facts.get("platform") == "vgpu" and (stock or not licence):
        evidence = [f"{image} is the public image" if stock else "", "" if licence else "No licence is configured"]
        yield VGPU(node, "", evidence)
