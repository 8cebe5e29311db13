# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How a device plugin turns GPUs into resources: its MIG strategy, time-slicing and MPS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import yaml

from ...module_utils._host.gpus import Gpu
from ..kube.api import Object
from ..kube.values import env_of, lookup
from ..state import labels as label
from .node import Node, gpu_resources
from .workloads import DaemonSet, environment

GPU = "nvidia.com/gpu"
MPS = "mps"
_SHARED = ".shared"
_CARRIED_VARIABLES = ("DEVICE_ID_STRATEGY", "GDS_ENABLED", "MOFED_ENABLED", "GDRCOPY_ENABLED")


@dataclass(frozen=True)
class Sharing:
    """One plugin's settings. Devices are counted as the strategy `mixed` would name them without any sharing."""

    mig_strategy: str = "none"
    configs: dict[str, str] = field(default_factory=dict)
    default_config: str = ""
    variables: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_operator(cls, values: Object, configs: Mapping[str, str]) -> Sharing:
        """From the operator's effective values, or a ClusterPolicy's spec."""
        strategy = env_of(values, "devicePlugin.env").get("MIG_STRATEGY") or lookup(values, "mig.strategy", "single")
        return cls(strategy, dict(configs), lookup(values, "devicePlugin.config.default", ""))

    def config_of(self, node: Node) -> str:
        return node.labels.get(label.PLUGIN_CONFIG, self.default_config) if self.configs else ""

    def offered(self, devices: Mapping[str, int], node: Node) -> dict[str, int] | None:
        """What the node offers with these devices. None if the settings don't tell."""
        replicas = self._replicas(node)
        sliced = {name: count for name, count in devices.items() if name != GPU}
        if replicas is None or (sliced and self.mig_strategy not in ("single", "mixed")):
            return None
        named = {GPU: sum(sliced.values())} if sliced and self.mig_strategy == "single" else devices
        shared = ((*replicas.get(name, (name, 1)), count) for name, count in named.items())
        return {name: factor * count for name, factor, count in shared}

    def devices(self, resources: Mapping[str, int], node: Node) -> dict[str, int] | None:
        """The devices behind these resources. None if the settings can't have given them."""
        replicas, profile = self._replicas(node) or {}, node.labels.get(f"{GPU}.product", "").partition("-MIG-")[2]
        counted, shared = (node.labels.get(name, "") for name in (label.GPU_COUNT, f"{GPU}.replicas"))
        # Someone may have edited the config since the plugin read it. GFD's labels count while they fit.
        labelled = counted.isdecimal() and shared.isdecimal() and not node.sliced
        if labelled and list(gpu_resources(resources).values()) == [int(counted) * int(shared)]:
            return {GPU: int(counted)}
        devices = {}
        for name, count in gpu_resources(resources).items():
            plain = name.removesuffix(_SHARED)
            device = label.MIG_RESOURCE + profile.removesuffix("-SHARED") if plain == GPU and profile else plain
            devices[device] = count // replicas.get(plain, (plain, 1))[1]
        return devices if self.offered(devices, node) == gpu_resources(resources) else None

    def method(self, node: Node) -> str:
        """mps, timeSlicing, or empty for a node whose GPUs aren't shared."""
        if not self._replicas(node):
            return ""
        return MPS if lookup(yaml.safe_load(self.configs[self.config_of(node)]), f"sharing.{MPS}") else "timeSlicing"

    def _replicas(self, node: Node) -> dict[str, tuple[str, int]] | None:
        """For each resource that is shared, its name then and its replicas. MPS wins over time-slicing."""
        name = self.config_of(node)
        try:
            sharing = lookup(yaml.safe_load(self.configs[name]), "sharing", {}) if name else {}
            for way in (sharing.get("mps") or {}, sharing.get("timeSlicing") or {}):
                suffix = _SHARED if way.get("renameByDefault") else ""
                counts = {
                    f"nvidia.com/{e['name'].split('/')[-1]}": int(e["replicas"]) for e in way.get("resources", ())
                }
                if any(count > 1 for count in counts.values()):
                    return {resource: (resource + suffix, max(count, 1)) for resource, count in counts.items()}
        except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
            return None  # the plugin won't take that config either
        return {}


def config_faults(text: object) -> list[str]:
    """What the plugin would reject in a config file, and so not start."""
    try:
        config = (yaml.safe_load(text) or {}) if isinstance(text, str) else None
    except yaml.YAMLError:
        return ["it isn't valid YAML"]
    if not isinstance(config, dict) or not isinstance(sharing := config.get("sharing") or {}, dict):
        return ["it must be the text of a YAML mapping, with a mapping under `sharing`"]
    faults = ["its version must be v1"] * (config.get("version") not in (None, "", "v1"))
    for method in (method for method in (MPS, "timeSlicing") if sharing.get(method) is not None):
        resources = lookup(sharing, f"{method}.resources")
        if not (resources and isinstance(resources, list)):
            faults.append(f"sharing.{method} lists no resources")
        elif not all(isinstance(lookup(entry, "name"), str) for entry in resources):
            faults.append(f"each of sharing.{method}.resources needs a name")
        elif wrong := [r.get("replicas") for r in resources if type(r.get("replicas")) is not int or r["replicas"] < 2]:
            faults.append(f"sharing.{method} has replicas: {wrong[0]!r}, which must be a whole number from 2 up")
    return faults


def devices_of(gpus: Iterable[Gpu]) -> dict[str, int]:
    """From a host's facts."""
    slices = ([label.MIG_RESOURCE + name.replace("+", ".") for name in gpu.mig_devices] for gpu in gpus)
    return dict(Counter(name for names in slices for name in names or [GPU]))


def config_map_of(plugin: DaemonSet) -> str | None:
    return next((v["configMap"]["name"] for v in plugin.pod_spec.get("volumes", ()) if "configMap" in v), None)


def read_sharing(plugin: DaemonSet, configs: Mapping[str, str], selected: Collection[str]) -> Sharing:
    """`selected` has the configs that nodes name by their label, and an empty name for those that name none."""
    variables = variables_of(plugin)
    default = _default_config(variables, configs)
    # The operator always sets the variable, which beats a config file's flag; so a flag must become the value.
    in_use = [configs.get(name or default, "") for name in selected]
    strategies = _flags_in(in_use, "migStrategy") or _flags_in(configs.values(), "migStrategy")
    if id_strategies := _flags_in(in_use, "plugin.deviceIDStrategy"):
        variables.setdefault("DEVICE_ID_STRATEGY", min(id_strategies))
    return Sharing(
        mig_strategy=variables.get("MIG_STRATEGY") or min(strategies, default="none"),
        configs=dict(configs),
        default_config=default,
        variables={name: variables[name] for name in _CARRIED_VARIABLES if name in variables},
    )


def variables_of(plugin: DaemonSet) -> dict[str, str]:
    return {**environment(plugin.pod_spec), **_flags(plugin)}


def _flags(plugin: DaemonSet) -> dict[str, str]:
    """`--mig-strategy=mixed` or `--mig-strategy mixed` as the variable that means the same."""
    words = [w for c in plugin.pod_spec["containers"] for w in (*c.get("command", ()), *c.get("args", ()))]
    flags = {}
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--"):
            name, given, value = word[2:].partition("=")
            flags[name.upper().replace("-", "_")] = value if given else "true" if following[:1] == "-" else following
    return flags


def _default_config(variables: Mapping[str, str], configs: Mapping[str, str]) -> str:
    """The chart falls back to the entry named `default`, or the only one; the operator would fall back to none."""
    named_file = variables.get("CONFIG_FILE", "").rpartition("/")[2]
    managed = "FALLBACK_STRATEGIES" in variables or "DEFAULT_CONFIG" in variables
    fallbacks = variables.get("FALLBACK_STRATEGIES", "named,single").split(",")
    candidates = (
        variables.get("DEFAULT_CONFIG", ""),
        "" if managed else named_file,
        "default" if "named" in fallbacks else "",
        min(configs) if "single" in fallbacks and len(configs) == 1 else "",
    )
    return next((name for name in candidates if name in configs), "")


def _flags_in(configs: Iterable[str], flag: str) -> set[str]:
    return {str(value) for config in configs if (value := _flag_in(config, flag))} - {"none"}


def _flag_in(config: str, flag: str) -> str | None:
    try:
        return lookup(yaml.safe_load(config), f"flags.{flag}")
    except yaml.YAMLError:
        return None
