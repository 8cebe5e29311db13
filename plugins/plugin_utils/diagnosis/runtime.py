# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The runtime layer: whether a container can reach the driver."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._host.runtime.model import Handler
from ...module_utils._host.versions import version_key
from ..checks import tables
from ..checks.catalogue import declare
from ..checks.problems import from_problem
from ..checks.refusals.values import NO_CDI
from ..model.finding import INFO, RUNTIME, WARNING, Finding
from ..model.lookup import dig, some
from ..model.workloads import environment
from ..operator.injection import LIST_STRATEGY, has_cdi, is_cdi_only
from .view import DEVICE_PLUGIN, Machine

NO_TOOLKIT = declare(
    "toolkit-missing",
    "The NVIDIA container toolkit isn't installed, so no container can reach the driver.",
    f"Run {DEVICE_PLUGIN}, or set toolkit.enabled in the operator's values.",
    layer=RUNTIME,
)
OLD_TOOLKIT = declare(
    "toolkit-too-old",
    f"The container toolkit is older than {tables.OLDEST_TOOLKIT}, which the device plugin needs.",
    "Run apt-get install --only-upgrade nvidia-container-toolkit on the host.",
    layer=RUNTIME,
)
NO_HANDLER = declare(
    "runtime-handler-missing",
    "The kubelet's container runtime has no NVIDIA handler.",
    f"With the host's toolkit, run {DEVICE_PLUGIN}. With the operator's, check the paths in toolkit.env, stop whatever "
    "overwrites the config, and delete the node's toolkit pod.",
    layer=RUNTIME,
)
UNREACHED = declare(
    "runtime-handler-unreached",
    "NVIDIA's handler isn't the default, and the device plugin uses neither a RuntimeClass nor CDI.",
    f"Give the plugin and the GPU pods runtimeClassName: nvidia, or make the handler the default with {DEVICE_PLUGIN}.",
    layer=RUNTIME,
)
NO_BINARY = declare(
    "runtime-binary-missing",
    "The runtime's config names an NVIDIA program that is gone. As the default, it keeps every pod from starting, "
    "while the Node stays Ready.",
    "Reinstall nvidia-container-toolkit. Or make runc the default again and restart the runtime.",
    layer=RUNTIME,
)
STALE_CDI = declare(
    "cdi-spec-stale",
    "A CDI spec names files of a driver or a hook that are gone, so containers that use it fail to start.",
    "Write it anew with nvidia-ctk cdi generate --output=PATH, or delete it. For one of the operator's, delete the "
    "node's toolkit and plugin pods.",
    layer=RUNTIME,
)


def check(machine: Machine) -> Iterator[Finding]:
    yield from _check_cdi(machine)
    runtime = machine.facts.runtime
    for problem in runtime.problems:
        yield from_problem(machine.name, problem)
    stale = [spec for spec in runtime.cdi_specs if spec.missing_paths]
    if stale:
        in_use = _plugin_uses_cdi(machine) or (machine.node is None and any(spec.owner != "host" for spec in stale))
        evidence = (f"{spec.path} names {some(spec.missing_paths, 3)}" for spec in stale)
        yield STALE_CDI(machine.name, "", evidence, severity="" if in_use else WARNING)
    if not runtime.name or runtime.problems:
        return
    default = (handler for handler in runtime.handlers if handler.name == runtime.default_handler)
    gone = [f"{handler.file} names {handler.binary}" for handler in default if not handler.binary_exists]
    gone += [f"{hook.path} names {hook.binary}" for hook in runtime.hooks if not hook.binary_exists]
    if gone:
        yield NO_BINARY(machine.name, "", gone)
    elif machine.facts.versions.loaded or machine.has_host_driver:
        yield from _check_toolkit(machine)


def _check_cdi(machine: Machine) -> Iterator[Finding]:
    strategy = next(filter(is_cdi_only, _plugin_strategies(machine)), None)
    if machine.node is None or strategy is None:
        return
    evidence = [f"The runtime is {machine.node.runtime}", f"{LIST_STRATEGY}={strategy}"]
    read = machine.facts.runtime.name == "containerd" and not machine.facts.runtime.problems
    stated = machine.facts.runtime.enable_cdi
    switched_on = version_key(machine.node.runtime) >= (2,) if stated is None else stated
    if not has_cdi(machine.node.runtime):
        yield NO_CDI(machine.name, "", evidence)
    elif read and not (switched_on or machine.awaits_toolkit):
        fix = "Set enable_cdi = true in containerd's CRI section, and restart containerd."
        if machine.running("toolkit"):
            fix = "Stop whatever overwrites containerd's config, and delete the node's toolkit pod."
        yield NO_CDI(machine.name, "", [*evidence, "enable_cdi is off"], fix=fix)


def _check_toolkit(machine: Machine) -> Iterator[Finding]:
    runtime, version = machine.facts.runtime, machine.facts.toolkit_version
    handlers = [handler for handler in runtime.handlers if handler.binary_exists]
    toolkit_pods = machine.running("toolkit")
    if version and version_key(version) < version_key(tables.OLDEST_TOOLKIT) and not toolkit_pods:
        yield OLD_TOOLKIT(machine.name, "", [f"Installed: {version}"])
    if runtime.hooks or (handlers and runtime.default_is_nvidia):
        return
    config = f"{runtime.name} reads {some(runtime.config_files) or runtime.config_path}"
    if handlers:
        yield from _check_reach(machine, handlers)
    elif machine.awaits_toolkit or _needs_no_handler(machine):
        return
    elif version or toolkit_pods:
        drift = f"{runtime.managed_by} writes that config too" if runtime.managed_by else ""
        yield NO_HANDLER(machine.name, "", [config, drift])
    elif "packages" not in machine.facts.unread:
        yield NO_TOOLKIT(machine.name, "", ["No toolkit package is installed", config])


def _needs_no_handler(machine: Machine) -> bool:
    if machine.node is None:
        return bool(machine.facts.runtime.cdi_specs)
    if machine.uses_dra and not machine.running("plugin"):
        return True  # the DRA driver writes CDI specs, and brings their hook along
    nri = dig(machine.view.policy_spec, "cdi.nriPluginEnabled")
    return bool(nri or (_plugin_uses_cdi(machine) and not any(pod.runtime_class for pod in machine.running("plugin"))))


def _plugin_strategies(machine: Machine) -> list[str]:
    return [environment(daemonset.pod_spec).get(LIST_STRATEGY, "") for daemonset in machine.plugin_daemonsets]


def _plugin_uses_cdi(machine: Machine) -> bool:
    return any("cdi" in strategy for strategy in _plugin_strategies(machine))


def _check_reach(machine: Machine, handlers: list[Handler]) -> Iterator[Finding]:
    plugins = machine.running("plugin")
    names = some(handler.name for handler in handlers)
    evidence = [f"The default handler is {machine.facts.runtime.default_handler}; NVIDIA's is {names}"]
    if plugins and not any(pod.runtime_class or pod.operand for pod in plugins) and not _plugin_uses_cdi(machine):
        evidence += [f"{pod.title} has no runtimeClassName" for pod in plugins]
        yield UNREACHED(machine.name, "", evidence, severity=WARNING if machine.offers_gpus else "")
    elif machine.node is None and all(handler.owner == "host" for handler in handlers):
        summary = "NVIDIA's handler isn't the default. Only the cluster can tell whether a RuntimeClass or CDI is used."
        yield UNREACHED(machine.name, summary, evidence, severity=INFO)
