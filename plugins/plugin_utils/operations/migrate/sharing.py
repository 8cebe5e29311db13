# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The standalone plugin's settings as the operator's values. Read from the DaemonSet, so Helm's or not."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import yaml

from ...kube.api import Object
from ...kube.values import env, lookup, tree
from ...model.workloads import DaemonSet, environment

CONFIG_NAME = "gpuops-device-plugin-config"
_CARRIED_VARIABLES = ("DEVICE_ID_STRATEGY", "GDS_ENABLED", "MOFED_ENABLED", "GDRCOPY_ENABLED")
_GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
_CONTROL_PLANE_TOLERATIONS = [
    {"key": f"node-role.kubernetes.io/{role}", "operator": "Exists", "effect": "NoSchedule"}
    for role in ("control-plane", "master")
]


@dataclass(frozen=True)
class Sharing:
    """How a plugin turns GPUs into resources. The operator has one such setting for the whole cluster."""

    mig_strategy: str = "none"
    configs: dict[str, str] = field(default_factory=dict)
    default_config: str = ""
    variables: dict[str, str] = field(default_factory=dict)


def config_map_of(plugin: DaemonSet) -> str | None:
    return next((v["configMap"]["name"] for v in plugin.pod_spec.get("volumes", ()) if "configMap" in v), None)


def read_sharing(plugin: DaemonSet, configs: Mapping[str, str], selected: Collection[str]) -> Sharing:
    """`selected` has the configs that nodes name by their label, and an empty name for those that name none."""
    variables = {**environment(plugin.pod_spec), **_flags(plugin)}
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


def plugin_values(sharing: Sharing, plugins: list[DaemonSet]) -> Object:
    tolerations = _distinct([_GPU_TOLERATION, *(t for p in plugins for t in p.pod_spec.get("tolerations", ()))])
    main: Object = next((c for c in plugins[0].pod_spec["containers"] if c["name"].endswith("plugin-ctr")), {})
    config = {"create": True, "name": CONFIG_NAME, "default": sharing.default_config, "data": sharing.configs}
    mps_root = environment(plugins[0].pod_spec).get("MPS_ROOT")
    return tree(
        {
            "mig.strategy": sharing.mig_strategy,
            "devicePlugin.config": config if sharing.configs else None,
            "devicePlugin.env": env(sharing.variables),
            "devicePlugin.resources": main.get("resources"),
            "devicePlugin.mps.root": None if mps_root == "/run/nvidia/mps" else mps_root,
            "daemonsets.tolerations": tolerations,
            "node-feature-discovery.worker.tolerations": _distinct([*_CONTROL_PLANE_TOLERATIONS, *tolerations]),
        }
    )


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


def _distinct(entries: list[Object]) -> list[Object]:
    return [entry for index, entry in enumerate(entries) if entry not in entries[:index]]
