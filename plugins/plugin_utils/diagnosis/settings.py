# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Settings that decide whether a container gets its GPUs: the toolkit's config.toml, and the cgroup drivers."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._host.runtime.model import HOST, ToolkitConfig
from ...module_utils._host.versions import version_key
from ..checks.catalogue import declare
from ..model.finding import RUNTIME, WARNING, Finding
from ..model.sharing import variables_of
from ..operator.injection import LIST_STRATEGY, is_cdi_only
from .view import Machine

TOOLKIT_CONFIG = declare(
    "toolkit-config-wrong",
    "The toolkit's config.toml has a setting with which containers get no GPU, or can't be parsed.",
    "Correct what the evidence quotes; nvidia-ctk config default prints the defaults. Then delete the pods that fail.",
    layer=RUNTIME,
)
CGROUPS = declare(
    "cgroup-drivers-differ",
    "A handler of containerd uses another cgroup driver than the kubelet, so its pods fail or restart again and again.",
    "Give SystemdCgroup the same value in each handler's options: true for the driver systemd. Restart containerd.",
    layer=RUNTIME,
)

_HOST_LDCONFIG_SINCE = (1, 17, 3)
_CDI_BY_DEFAULT_SINCE = (1, 18)


def check(machine: Machine) -> Iterator[Finding]:
    runtime = machine.facts.runtime
    if runtime.problems:
        return
    yield from _check_cgroups(machine)
    config = runtime.toolkit_config
    owners = {handler.owner for handler in runtime.handlers} | {hook.owner for hook in runtime.hooks}
    # The operator's toolkit writes a config of its own at each start.
    if config and owners == {HOST} and (faults := list(_toolkit_faults(machine, config))):
        evidence = [*faults, f"Toolkit {machine.facts.toolkit_version or 'unknown'}"]
        yield TOOLKIT_CONFIG(machine.name, f"{config.path}: {faults[0]}.", evidence)


def _toolkit_faults(machine: Machine, config: ToolkitConfig) -> Iterator[str]:
    facts, plugin = machine.facts, _plugin_variables(machine)
    strategy, version = (plugin or {}).get(LIST_STRATEGY, "envvar"), version_key(facts.toolkit_version or "0")
    if config.error:
        yield f"it can't be parsed: {config.error}"
    if config.container_ldconfig and version >= _HOST_LDCONFIG_SINCE:
        yield f'ldconfig = "{config.container_ldconfig}" lacks the @ that means the host\'s, so the runtime refuses it'
    if is_cdi_only(strategy):
        return  # the container runtime does the rest itself
    yield from (f"{setting} leads to nothing on this host" for setting in config.dead_paths)
    by_hook = config.mode == "legacy" or (config.mode == "auto" and version < _CDI_BY_DEFAULT_SINCE)
    by_config = plugin is None and bool(machine.plugin_daemonsets)
    if (
        config.no_cgroups
        and by_hook
        and not (by_config or (plugin or {}).get("PASS_DEVICE_SPECS", "").lower() == "true")
    ):
        yield "no-cgroups = true, so nothing allows a container to open the devices that it is given"
    if config.mode == "cdi" and not facts.runtime.cdi_specs:
        yield 'mode = "cdi", and the host has no CDI spec of NVIDIA\'s'
    if plugin is not None and strategy == "envvar" and facts.runtime.restricts_envvar:
        yield "accept-nvidia-visible-devices-envvar-when-unprivileged = false, and the plugin hands GPUs over that way"
    if strategy == "volume-mounts" and not (config.accepts_mounts or config.error):
        yield "accept-nvidia-visible-devices-as-volume-mounts is off, and the plugin hands GPUs over that way"


def _plugin_variables(machine: Machine) -> dict[str, str] | None:
    """None if they are unknown, or a config file may say more."""
    configs = machine.view.cluster.plugin_configs if machine.view.cluster else {}
    for daemonset in machine.plugin_daemonsets:
        texts = configs.get(daemonset.title, {}).values()
        if not any(key in text for text in texts for key in ("deviceListStrategy", "passDeviceSpecs")):
            return variables_of(daemonset)
    return None


def _check_cgroups(machine: Machine) -> Iterator[Finding]:
    runtime = machine.facts.runtime
    # From containerd 2 on, the kubelet may take the default handler's driver and ignore its own setting.
    asks = (runtime.config_version or 0) >= 3 or (machine.node and version_key(machine.node.runtime) >= (2,))
    stated = None if asks else runtime.kubelet_cgroup_driver
    wanted = stated or runtime.cgroup_drivers.get(runtime.default_handler or "")
    others = [name for name, driver in runtime.cgroup_drivers.items() if wanted and driver != wanted]
    if others:
        evidence = [
            f"{'The kubelet' if stated else f'The default handler {runtime.default_handler}'} uses {wanted}",
            *(f"The handler {name} uses {runtime.cgroup_drivers[name]}" for name in others),
            *(f"{handler.file} defines {handler.name}" for handler in runtime.handlers if handler.name in others),
        ]
        handlers = machine.view.cluster.runtime_handlers if machine.view.cluster else {}
        used = {runtime.default_handler, *(handlers.get(pod.runtime_class, pod.runtime_class) for pod in machine.pods)}
        yield CGROUPS(machine.name, "", evidence, severity="" if used.intersection(others) else WARNING)
