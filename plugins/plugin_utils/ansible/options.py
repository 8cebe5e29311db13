# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A module's options: from its task, else from the user's variables, else from its documentation."""

from __future__ import annotations

import hashlib
import importlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ansible.module_utils.common.yaml import yaml_load

from .variables import known_variables

_PLUGINS = __name__.rpartition(".plugin_utils.")[0]
_SPEC_KEYS = ("type", "elements", "required", "default")
# An option's variable has its name, behind one of its group's prefixes.
_PREFIXES = {
    "": ("gpu_", "gpu_diagnose_"),
    "cluster": ("gpu_",),
    "pace": ("gpu_",),
    "consent": ("gpu_allow_", "gpu_"),
    "operator": ("gpu_operator_", "gpu_"),
    "proof": ("gpu_operator_", "gpu_"),
    "plugin": ("device_plugin_",),
}
_OTHERWISE = {
    "hosts": (),
    "wait": ("gpu_lease_timeout",),
    "read_cluster": ("gpu_diagnose_cluster",),
    "standalone_chart": ("gpu_standalone_chart", "device_plugin_chart"),
}
_MAY_DIFFER = ("gpu_report_dir", "gpu_lease_timeout", "gpu_helm_binary")

Sources = dict[tuple[str, str], tuple[str, ...]]  # for a group and an option, its variables; the first that is set wins


def sources_of(spec: Mapping[str, Any], given: Mapping[str, Any]) -> Sources:
    """The variables of the options that the task leaves open."""
    sources = {}
    for group, name, value in _options(spec, given):
        usual = (prefix + name for prefix in _PREFIXES[group] if prefix + name in known_variables())
        if value is None or name == "skip_nodes":
            sources[group, name] = _OTHERWISE.get(name, tuple(usual))
    if any(value for group, name, value in _options(spec, given) if name in ("kubeconfig", "host")):
        sources |= {("cluster", "kubeconfig"): (), ("cluster", "context"): ()}  # they describe another cluster
    return sources


def with_variables(given: Mapping[str, Any], sources: Sources, scope: Mapping[str, Any]) -> dict[str, Any]:
    filled = {name: dict(value) if isinstance(value, dict) else value for name, value in given.items()}
    for (group, name), variables in sources.items():
        values = (scope[variable] for variable in variables if variable in scope)
        value = next((value for value in values if value not in ("", None)), None)
        if value is not None:
            options = filled.setdefault(group, {}) if group else filled
            added = [*options[name], *(value if isinstance(value, list) else [value])] if name in options else value
            options[name] = added
    return filled


def common_settings(sources: Sources, scope: Mapping[str, Any]) -> dict[str, Any]:
    """A host's values of the variables that hold for a whole run. Those that may hold a secret are digests."""
    names = {name for variables in sources.values() for name in variables if name in scope}
    return {name: _shown(name, scope[name]) for name in sorted(names.difference(_MAY_DIFFER))}


def _shown(name: str, value: Any) -> Any:
    text = json.dumps(value)
    return hashlib.sha256(text.encode()).hexdigest()[:6] if "{" in text or name.endswith("_chart") else value


def _options(spec: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for name, option in spec.items():
        if "options" not in option:
            yield "", name, given.get(name)
        elif isinstance(group := given.get(name, {}), dict):
            yield from ((name, inner, group.get(inner)) for inner in option["options"])


def documented_options(module: str) -> dict[str, Any]:
    documentation = yaml_load(importlib.import_module(f"{_PLUGINS}.modules.{module}").DOCUMENTATION)
    options = dict(documentation.get("options", {}))
    for reference in documentation.get("extends_documentation_fragment", ()):
        name, *section = reference.split(".")[2:]
        fragment = importlib.import_module(f"{_PLUGINS}.doc_fragments.{name}").ModuleDocFragment
        options.update(
            yaml_load(getattr(fragment, section[0].upper() if section else "DOCUMENTATION")).get("options", {})
        )
    return _spec(options)


def _spec(options: dict[str, Any]) -> dict[str, Any]:
    spec = {name: {key: option[key] for key in _SPEC_KEYS if key in option} for name, option in options.items()}
    for name, option in options.items():
        if "choices" in option:
            spec[name]["choices"] = list(option["choices"])  # documentation may describe each in a mapping
        if "suboptions" in option:
            spec[name].update(options=_spec(option["suboptions"]), apply_defaults=option["type"] == "dict")
    return spec


def as_meant(given: dict[str, Any], spec: dict[str, Any]) -> dict[str, Any]:
    """A variable or a survey's question that was left blank means the default, and a list may come as one text."""
    meant = {}
    for name, value in given.items():
        option = spec.get(name, {})
        if isinstance(value, dict) and "options" in option:
            value = as_meant(value, option["options"])
        elif isinstance(value, str) and option.get("elements") in ("str", "path"):
            value = [entry.strip() for entry in re.split(r"[,\n]", value) if entry.strip()]
        elif isinstance(value, str):
            value = value.strip() if option.get("type") in ("str", "path") else value
        if value not in ("", None) or not option:
            meant[name] = value
    return meant
